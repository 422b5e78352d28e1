//! The Java client's properties, which Flink jobs carry, as librdkafka's.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::options::{OptionError, Options};

const RENAMED: [(&str, &str); 8] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.location", "ssl.ca.location"),
];

/// They mean nothing here, or are read elsewhere.
const PASSED_OVER: [&str; 7] = [
    "max.poll.records",
    "partition.discovery.interval.ms",
    "ssl.truststore.type",
    "ssl.truststore.password",
    "ssl.keystore.type",
    "auto.offset.reset",
    "commit.offsets.on.checkpoint",
];

/// The table's `properties.*`. No error shows a value, which may be a password.
pub fn properties(options: &Options) -> Result<BTreeMap<String, String>, OptionError> {
    let is_pem = |store: &str, path: &str| -> Result<bool, OptionError> {
        let kind = options.text(&format!("properties.ssl.{store}.type"))?;
        let by_name = [".pem", ".crt"].iter().any(|ending| path.ends_with(ending));
        Ok(kind.map_or(by_name, |kind| kind.eq_ignore_ascii_case("PEM")))
    };
    let mut properties = BTreeMap::new();
    for (key, name) in options.values.keys().filter_map(|key| Some((key, key.strip_prefix("properties.")?))) {
        let value = options.required(key)?;
        let mut set = |name: &str, value: &str| drop(properties.insert(name.to_owned(), value.to_owned()));
        match name {
            "bootstrap.servers" if value.trim().is_empty() => {
                return Err(options.error(key, format!("'{key}' is empty: it needs a broker's HOST:PORT")));
            }
            "sasl.jaas.config" => {
                let usage = "'properties.sasl.jaas.config' must name PlainLoginModule or ScramLoginModule, with username=\"…\" and password=\"…\"";
                let (user, password) = login(&value).ok_or_else(|| options.error(key, usage))?;
                set("sasl.username", &user);
                set("sasl.password", &password);
            }
            "ssl.truststore.location" if !is_pem("truststore", &value)? => {
                let help = "a trust store must be PEM: export it with `keytool -list -rfc -keystore FILE > ca.pem`";
                return Err(options.error(key, help));
            }
            "ssl.keystore.location" if is_pem("keystore", &value)? => {
                set("ssl.certificate.location", &value);
                set("ssl.key.location", &value);
            }
            "ssl.keystore.location" if value.ends_with(".jks") => {
                let help = "a key store must be PEM or PKCS12: convert it with `keytool -importkeystore -deststoretype PKCS12`";
                return Err(options.error(key, help));
            }
            "ssl.endpoint.identification.algorithm" if value.is_empty() => set(name, "none"),
            _ if PASSED_OVER.contains(&name) => {}
            _ => set(RENAMED.iter().find(|(java, _)| *java == name).map_or(name, |(_, own)| own), &value),
        }
    }
    Ok(properties)
}

/// The user and the password of a JAAS entry.
fn login(entry: &str) -> Option<(String, String)> {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#).expect("it is valid")
    });
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("it is valid"));
    let module = entry.split_whitespace().next()?.rsplit('.').next()?;
    let setting = |name: &str| {
        let (_, [_, value]) =
            SETTING.captures_iter(entry).map(|found| found.extract()).find(|(_, [own, _])| *own == name)?;
        Some(ESCAPE.replace_all(value, "$1").into_owned())
    };
    setting("username").zip(setting("password")).filter(|_| matches!(module, "PlainLoginModule" | "ScramLoginModule"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_jaas_entry_gives_its_user_and_password() {
        let login =
            |settings: &str| super::login(&format!("org.apache.kafka.scram.ScramLoginModule required {settings};"));
        assert_eq!(
            login(r#"username="ann" password="a \"b\" username=c;\\""#),
            Some(("ann".into(), r#"a "b" username=c;\"#.into()))
        );
        assert_eq!(login("password = 'x y'\n username=bob"), Some(("bob".into(), "x y".into())));
        assert_eq!(login(r#"username="ann""#), None);
        assert_eq!(super::login(r#"Krb5LoginModule required username="a" password="b";"#), None);
    }
}
