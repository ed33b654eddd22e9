//! Misuse that must not compile. Each program has the compiler's message beside it.

#[test]
#[rustversion::attr(not(stable(1.95)), ignore = "the messages were recorded with Rust 1.95")]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/misuse/programs/*.rs");
}
