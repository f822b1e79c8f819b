//! JAAS files as people write them, and the options that name them.

use std::fs;

use super::*;
use crate::Problem;

fn read(options: &str, bytes: impl AsRef<[u8]>) -> Result<Option<File>, Problem> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let options = options.replace("PATH", &file.path().display().to_string());
    File::read(&[("KAFKA_OPTS".into(), options.into())], None)
}

const NAMED: &str = "-Djava.security.auth.login.config=PATH";

#[test]
fn a_file_is_read_however_it_was_saved_and_named() {
    let text = "/* a\n * b */ Client{x.Other optional;};\n// c\nKafkaServer {\n\tx.Module Required\n\
                user_é=\"first\" user_é = \"a;b} // c\" // d\n'user_b@c'=word;\n}";
    let wide = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let latin1 = text.chars().map(|at| at as u8).collect();
    for (options, bytes) in [
        (format!("-Xmx1g {NAMED}\n-Da=b"), text.into()),
        (format!("\"{NAMED}\""), wide.collect()),
        (NAMED.replace('=', "=="), windows.into_bytes()),
        (NAMED.replace('=', "=file://"), latin1),
        (format!("{NAMED}.old {NAMED}"), text.replace('\n', "\r").into()),
    ] {
        let file = read(&options, bytes).unwrap().unwrap();
        let [entry] = file.section("KafkaServer").unwrap() else { panic!("{options}") };
        let found = format!("{} {} {:?}", entry.module, entry.line, file.options(entry).unwrap());
        assert_eq!(found, r#"x.Module 5 {"user_b@c": "word", "user_é": "a;b} // c"}"#);
    }
    assert!(read("-Xmx1g", text).unwrap().is_none());
}

#[test]
fn a_mistake_is_placed_by_its_line_and_not_quoted() {
    for (text, expected) in [
        ("A {\nM required\na=\"hunter2\"\n};", "line 4 has something else in place of an option"),
        ("A {\nM required a=\"hunter2;\n};", "a quote on line 2 is not closed"),
        ("A {\nM required a=“hunter2”;\n};", "line 2 has something else in place of a value"),
        ("A {\nM required\n\u{a0}a=\"hunter2\";\n};", "line 3"),
        ("A {\nM required a=1hunter2;\n};", "line 2"),
        ("A {\nM hunter2;\n};", "`required`"),
        ("# hunter2\nA {};", "line 1"),
        ("A {\nM required a=\"hunter2\";", "it ends where"),
        ("A {};\nA {};", "line 2 has the name of an earlier one"),
    ] {
        let said = format!("{:?}", read(NAMED, text).err());
        assert!(said.contains(expected) && !said.contains("hunter2"), "{text}: {said}");
    }
}

#[test]
fn a_system_property_in_a_value_is_filled_in_or_refused() {
    let text = "A { M required a=\"x${b.c}y${\"; M required a=\"${hunter2}\"; };";
    let file = read(&format!("-Db.c=${{d}}=e {NAMED}"), text).unwrap().unwrap();
    let entries = file.section("A").unwrap();
    assert_eq!(file.options(&entries[0]).unwrap()["a"], "x${d}=ey${");
    let said = format!("{:?}", file.options(&entries[1]));
    assert!(said.contains("-DNAME=VALUE") && !said.contains("hunter2"), "{said}");
}

#[test]
fn quotes_around_the_options_are_no_part_of_a_password() {
    for options in [format!("\"{NAMED} -Db=c\""), format!("'{NAMED}' '-Db=c'")] {
        let file = read(&options, "A { M required a=\"${b}\"; };").unwrap().unwrap();
        assert_eq!(file.options(&file.section("A").unwrap()[0]).unwrap()["a"], "c", "{options}");
    }
}

#[test]
fn any_variable_that_reaches_java_may_name_the_file_and_the_last_on_its_command_line_wins() {
    let naming = |variable: &str| (variable.into(), NAMED.replace("PATH", variable).into());
    for (variables, expected) in [
        (["KAFKA_HEAP_OPTS", "OTHER"], "KAFKA_HEAP_OPTS"),
        (["KAFKA_OPTS", "KAFKA_JMX_OPTS"], "KAFKA_OPTS"),
    ] {
        let said = File::read(&variables.map(naming), None).err().unwrap().cause;
        assert!(said.contains(expected), "{said}");
    }
}
