//! Which library a client is, by the name and version that it gives in ApiVersions (KIP-511).

/// Whether the client is librdkafka, or one of the wrappers that give it a name of their own.
///
/// Confluent's clients other than Java's all wrap it. Other wrappers, such as Karafka, keep its name
/// in the version, as its manual asks them to.
pub(super) fn is_librdkafka(name: &str, version: &str) -> bool {
    name.contains("rdkafka") || version.contains("rdkafka") || name.starts_with("confluent-kafka-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn librdkafka_is_recognised_inside_its_wrappers_and_nowhere_else() {
        for (name, version, expected) in [
            ("librdkafka", "2.16.0", true),
            ("confluent-kafka-python", "2.16.0-rdkafka-2.16.0", true),
            ("confluent-kafka-go", "2.16.0", true),
            ("confluent-kafka-dotnet", "2.16.0", true),
            ("php-rdkafka-ffi", "0.6.0", true),
            ("karafka", "v2.5.0-rdkafka-ruby-v0.21.0-librdkafka-v2.11.0", true),
            ("apache-kafka-java", "4.3.1", false),
            ("kgo", "1.20.0", false),
            ("kafka-python", "3.0.13", false),
            ("", "", false),
        ] {
            assert_eq!(is_librdkafka(name, version), expected, "{name}");
        }
    }
}
