//! Deciding whether to trust a peer's certificate.
//!
//! Flume fleets mostly use self-signed certificates from `keytool`, which name no host, and put each
//! one in the trust store. Such a certificate identifies its holder by itself, so it is accepted as
//! it is. One that is vouched for by an authority must also name the host.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

/// How much of a server's certificate is checked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Verification {
    /// Any certificate is accepted.
    #[default]
    Nothing,
    /// It is in the trust store, or an authority there vouches for it.
    Chain,
    /// The same, and one that is vouched for must name the host.
    ChainAndName,
    /// The same, and one that is in the trust store must name the host too.
    ChainAndAlwaysName,
}

/// A trust store, for either side of a connection.
#[derive(Debug)]
pub struct Trust {
    listed: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    clients: Option<Arc<dyn ClientCertVerifier>>,
    verification: Verification,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    /// Trusts the `listed` certificates, as peers and as authorities.
    pub fn new(listed: Vec<CertificateDer<'static>>, verification: Verification) -> Self {
        let provider = Arc::new(super::crypto_provider());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        let roots = Arc::new(roots);
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build().ok();
        Self { listed, roots, clients, verification, algorithms: provider.signature_verification_algorithms }
    }
}

/// Both verifier traits check the proof that the peer holds its certificate's key in the same way.
macro_rules! signature_checks {
    ($($name:ident),*) => {
        $(fn $name(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            $name(message, certificate, signature, &self.algorithms)
        })*

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (is_listed, parsed) = (self.listed.contains(own), || ParsedCertificate::try_from(own));
        if self.verification != Verification::Nothing && !is_listed {
            let (roots, algorithms) = (&self.roots, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed()?, roots, intermediates, now, algorithms)?;
        }
        if let (Verification::ChainAndName, false) | (Verification::ChainAndAlwaysName, _) =
            (self.verification, is_listed)
        {
            verify_server_name(&parsed()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!(verify_tls12_signature, verify_tls13_signature);
}

impl ClientCertVerifier for Trust {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match &self.clients {
            _ if self.listed.contains(own) => Ok(ClientCertVerified::assertion()),
            Some(verifier) => verifier.verify_client_cert(own, intermediates, now),
            None => Err(rustls::CertificateError::UnknownIssuer.into()),
        }
    }

    signature_checks!(verify_tls12_signature, verify_tls13_signature);
}
