//! Key stores as `keytool` and `openssl` make them.

use std::path::PathBuf;
use std::process::Command;

use tailrace_testkit::{Result, cached, run};

pub const PASSWORD: &str = "changeit";

/// `self` is self-signed and names no host; `trust.jks` lists it. The authority `ca` has issued `issued` for
/// 127.0.0.1 and `other` for another name. The `ec` stores hold keys without their public points.
const RECIPE: &str = r#"
keytool -genkeypair -keyalg RSA -alias self -dname CN=flume -validity 9999 -storetype JKS -keystore self.jks -storepass $P -keypass $P
keytool -importkeystore -srckeystore self.jks -srcstorepass $P -destkeystore self.p12 -deststoretype PKCS12 -deststorepass $P
openssl pkcs12 -in self.p12 -passin env:P -nokeys | openssl x509 -out self.pem
keytool -importcert -noprompt -file self.pem -storetype JKS -keystore trust.jks -storepass $P
keytool -genkeypair -keyalg EC -groupname secp384r1 -alias ec -dname CN=ec -storetype JKS -keystore ec.jks -storepass $P -keypass $P
keytool -genkeypair -keyalg EC -groupname secp256r1 -alias ec -dname CN=ec -storetype PKCS12 -keystore ec.p12 -storepass $P
new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 9999"
$new -subj /CN=authority -keyout ca.key -out ca.pem
issue="$new -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
$issue -subj /CN=issued -addext subjectAltName=IP:127.0.0.1 -keyout issued.key -out issued.pem
$issue -subj /CN=other -addext subjectAltName=DNS:other.invalid -keyout other.key -out other.pem
openssl pkcs12 -export -in other.pem -inkey other.key -passout env:P -out other.p12
openssl pkcs12 -export -in ca.pem -nokeys -passout env:P -out ca.p12
"#;

pub struct Keys(PathBuf);

impl Keys {
    pub fn new() -> Result<Self> {
        let folder = cached("keys", "rpc", RECIPE.as_bytes(), |folder| {
            run(Command::new("sh").args(["-ec", RECIPE]).env("P", PASSWORD).current_dir(folder)).map(drop)
        });
        folder.map(Self)
    }

    pub fn path(&self, file: &str) -> String {
        self.0.join(file).display().to_string()
    }

    /// The pairs that turn TLS on with `file` as the `keystore` or the `truststore`.
    pub fn tls(&self, key: &str, file: &str) -> String {
        format!("ssl=true {key}={} {key}-password={PASSWORD}", self.path(file))
    }
}
