use super::*;

/// Each pattern, with names that it matches and names that it does not.
const CASES: &[(&str, &[&str], &[&str])] = &[
    (r"orders[\w-.]*", &["orders", "orders.eu-1"], &["my-orders", "orders/"]),
    (r"\Qorders.\E.*", &["orders.", "orders.eu"], &["orders-eu"]),
    (r"\Qab\E+|\Q(.", &["abb", "(."], &["abab", "(a"]),
    (r"\pL+\p{Nd}\PL\p{^Lu}\P{^Latin}", &["Ab1-cD"], &["Ab1-CD", "Ab1xcD", "Ab1-c1"]),
    (r"\p{Greek}*\p{Cs}?\p{Zl}?\p{Any}", &["a"], &["aa", ""]),
    (r"[\pL\pN._-]+", &["a.b_c-1"], &["", "a/b"]),
    (r"a{2}(?i){2}b+\Q\E?", &["aaaa", "aaaaBb"], &["aa", "AAAA"]),
    (r"\p{Unknown}?\pC", &["\0"], &["a", "a\0"]),
    ("a|b", &["a", "b"], &["ab", "ba"]),
    ("|a()", &["", "a"], &["aa"]),
    ("a(?i)b|c", &["aB", "C"], &["Ab"]),
    ("((?i)a)b(?i:c(?-i)d)", &["AbCd"], &["ABCd", "AbCD"]),
    (r"(?i)[^a]\P{Lu}\x{212a}", &["b1k"], &["A1k", "bak"]),
    ("(?P<one>a)(?<2>b)(?U)c*?", &["abcc"], &["a"]),
    ("a{2}b{1,}c{0,1}?", &["aab", "aabbc"], &["ab", "aabcc"]),
    ("a{,2}|b{01}|c{|}|d{1, 2}", &["a{,2}", "b{01}", "c{", "}", "d{1, 2}"], &["a", "b", "d"]),
    ("[a&&b][a~~b][+--]", &["&~,", "ab-"], &["ab."]),
    ("[a[b]]", &["a]", "[]"], &["a"]),
    ("[]a][^]a][a-][-a][a-c-e]", &["]b---", "abaae"], &["]]---", "abaad"]),
    ("[[:alpha:]][[:^digit:]_][:word:]", &["a_w"], &["a1w", "a_a"]),
    (r"\141\x62\x{63}\0?\_\-\<\>", &["abc_-<>"], &["abc_-"]),
    (r"\A^a\b-\B-$\z", &["a--"], &["a-"]),
    (r"\d\D\s\S\w\W", &["1a a_-"], &["1a\x0ba_-"]),
    (r".(?s:.)(?m:^)", &["a\n"], &["\n\n", "aa"]),
    (r"[^\x00-\x{10ffff}]*[\x{d800}-\x{dfff}]?a", &["a"], &["aa"]),
];

#[test]
fn a_pattern_means_what_it_does_in_re2() {
    for &(text, matched, others) in CASES {
        for alphabet in [Alphabet::Ascii, Alphabet::Unicode] {
            let mut pattern =
                Pattern::new(text, alphabet).unwrap_or_else(|why| panic!("{text}: {why}"));
            matched
                .iter()
                .for_each(|name| assert!(pattern.matches_at_once(name), "{text} on {name}"));
            others
                .iter()
                .for_each(|name| assert!(!pattern.matches_at_once(name), "{text} on {name}"));
        }
    }
    let mut pattern = Pattern::new(r"(?i)é\p{Greek}.\W", Alphabet::Unicode).unwrap();
    assert!(pattern.matches_at_once("Éλ😀é") && !pattern.matches_at_once("el😀é"));
    let mut others = Pattern::new(r"\pC\p{Unknown}", Alphabet::Unicode).unwrap();
    assert!(others.matches_at_once("\u{e000}\u{378}") && !others.matches_at_once("\u{378}\u{378}"));
}

#[test]
fn what_re2_refuses_is_refused_with_the_reason() {
    for (reason, patterns) in [
        ("closes no group", &["a)|(b"][..]),
        ("lacks its )", &["(a", "(?i", r"(\Qa)"]),
        ("lacks its ]", &["[a", "[]", "[^]", "[a-"]),
        ("nothing to repeat", &["*", "a|+", "(?i)?", "({2})"]),
        ("only within a group", &["a**", "a++", "a{2}{3}", "a*??"]),
        ("at most 1000", &["a{1001}", "a{2,1}", "a{1,99999999999}"]),
        ("look-around", &["(?=a)", "(?!a)", "(?<=a)", "(?<!a)"]),
        ("back-references", &[r"(a)\1", r"\8"]),
        ("flags", &["(?x)a", "(?u)a", "(?i-)a", "(?-i-s)a", "(?>a)"]),
        ("name", &["(?P<>a)", "(?P<a-b>a)", "(?P<a>a)(?P<a>b)", "(?P<a"]),
        ("no such escape", &[r"\Z", r"\E", r"\h", r"\u0041", r"[\b]", r"[a-\d]"]),
        ("backslash", &["a\\"]),
        ("code point", &[r"\x1", r"\x+1", r"\x{}", r"\x{110000}"]),
        ("no such class", &["[[:letter:]]"]),
        ("no such Unicode", &[r"\p", r"\pl", r"\p{L", r"\p{Alpha}", r"\p{sc=Greek}"]),
        ("before it starts", &["[b-a]"]),
    ] {
        for text in patterns {
            let why = Pattern::new(text, Alphabet::Ascii).err().unwrap_or_default();
            assert!(why.contains(reason), "{text}: {why}");
        }
    }
}

#[test]
fn the_cost_of_a_pattern_is_bounded() {
    let nested = |depth| "(a|".repeat(depth) + &")*".repeat(depth);
    for (text, alphabet, reason) in [
        ("a".repeat(4097), Alphabet::Ascii, "4096 bytes"),
        ("((a{1000}){1000}){1000}".into(), Alphabet::Ascii, "256 KiB"),
        ("((é{1000}){1000}){1000}".into(), Alphabet::Ascii, "256 KiB"),
        (nested(51), Alphabet::Ascii, "too deeply"),
        ("a".to_owned() + &"*(?)".repeat(52), Alphabet::Ascii, "too deeply"),
        (r"\pL".repeat(1000), Alphabet::Ascii, "too large"),
        (r"(?i)\p{Any}".repeat(100), Alphabet::Unicode, "too large"),
        (r"\pL".repeat(100), Alphabet::Unicode, "too large"),
        (format!("[{}]", r"\pL".repeat(100)), Alphabet::Unicode, "too large"),
    ] {
        let why = Pattern::new(&text, alphabet).err().unwrap_or_default();
        assert!(why.contains(reason), "{text}: {why}");
    }
    // Each would be too large with Unicode's classes, or never end with backtracking.
    let name = "a".repeat(249);
    for text in [r"(?i)\pL{1,1000}", "(a*)*b|(a?){249}a{249}", "((){1000}){1000}a+", &nested(50)] {
        assert!(Pattern::new(text, Alphabet::Ascii).unwrap().matches_at_once(&name), "{text}");
    }
}

#[test]
fn a_slice_covers_thousands_of_names_but_only_a_part_of_one_if_the_pattern_is_costly() {
    let (mut usual, mut slice) =
        (Pattern::new(".*-eu", Alphabet::Ascii).unwrap(), Slice::default());
    let names = (0..).map(|number| format!("orders-{number}"));
    let tried = names.map_while(|name| usual.matches(&name, &mut slice)).count();
    assert!((5000..10_000).contains(&tried), "{tried}");

    let (long, other) = ("a".repeat(249), "a".repeat(248));
    let costly = || Pattern::new("(b?){500}(a?){500}a{249}", Alphabet::Ascii).unwrap();
    for (name, is_match) in [(&long, true), (&other, false), (&"a".to_owned(), false)] {
        let mut pattern = costly();
        assert_eq!(pattern.matches(&long, &mut Slice::default()), None);
        assert_eq!(pattern.matches_at_once(name), is_match);
    }
}

#[test]
fn the_target_takes_its_seeds_and_survives_damage() {
    fuzzing::PATTERNS.rehearse(100);
}
