//! What device code can't do is an error at the user's own line, which says what to do.

#[test]
fn each_refusal_has_its_message() {
    trybuild::TestCases::new().compile_fail("tests/refused/*.rs");
}
