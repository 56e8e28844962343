//! Flume's Thrift RPC.

pub mod codec;
pub mod source;

use tailrace_core::settings::Settings;

/// Declares `kerberos`, which is refused when true, and the keys that go with it.
pub fn refuse_kerberos(settings: &mut Settings, keys: &[&str]) {
    if settings.key("kerberos", "Must be false: Thrift with SASL is not supported.").protection(false) {
        settings
            .error("kerberos", "kerberos = true is not supported for Thrift")
            .help("authenticate with TLS instead: ssl, needClientAuth and a truststore on the source");
    }
    keys.iter().for_each(|key| settings.no_effect(key, "Thrift with Kerberos is not supported"));
}
