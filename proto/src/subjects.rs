//! The names of the schema registry's subjects.

/// The subject for the values of a topic's records of one type. Those that name none have the empty type.
pub fn of_values(topic: &str, record_type: &str) -> String {
    if record_type.is_empty() { format!("{topic}-value") } else { format!("{topic}-value:{record_type}") }
}

/// The topic and the type whose values it is for. No topic has a colon in its name.
pub fn values_of(subject: &str) -> Option<(&str, &str)> {
    let (stem, record_type) = subject.split_once(':').filter(|(_, named)| !named.is_empty()).unwrap_or((subject, ""));
    Some((stem.strip_suffix("-value")?, record_type))
}

/// The topic whose keys or values it is for. `None` if it is shared.
pub fn topic_of(subject: &str) -> Option<&str> {
    values_of(subject).map(|(topic, _)| topic).or(subject.strip_suffix("-key"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_belongs_to_one_topic_at_most() {
        for (topic, record_type) in [("a", ""), ("a-value", ""), ("a-key", "b-value"), ("a", "b:c-key")] {
            let subject = of_values(topic, record_type);
            assert_eq!((values_of(&subject), topic_of(&subject)), (Some((topic, record_type)), Some(topic)));
        }
        assert_eq!(["a-key", "a-value:", "bank.Payment"].map(topic_of), [Some("a"), None, None]);
    }
}
