//! Tells the values that a report must not volunteer: it is made to be pasted into a chat.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

const MASK: &str = "<masked>";
/// A field or header whose name holds one of these has its value masked, whatever that looks like.
const SECRET_PARTS: [&str; 26] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "authorization",
    "cookie",
    "apikey",
    "accesskey",
    "privatekey",
    "session",
    "signature",
    "email",
    "phone",
    "mobile",
    "address",
    "street",
    "iban",
    "cardnumber",
    "birth",
    "passport",
    "firstname",
    "lastname",
    "fullname",
    "surname",
];
/// The same, but only as words, since they are part of many harmless ones.
const SECRET_WORDS: [&str; 12] =
    ["pw", "pwd", "pass", "pin", "auth", "otp", "cvv", "cvc", "pan", "ssn", "card", "tel"];

/// What is in the group `harmless` only looks like one of the others.
static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"[^\s@\x22<>,;]+(?:@|%40)[\w-]+(?:\.[\w-]+)+",
        r"\b\w+://[^\s/@]+@\S+",
        r"\b(?:Bearer|Basic) \S+|\beyJ[\w.-]+",
        r"\b(?:A[KS]IA|[spr]k[_-]|gh[opsu]_|glpat-|xox[abp]-)[\w-]{16,}",
        r"(?<harmless>\b[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\b|\b\d{4}-\d\d-\d\d(?:[T ][\d:.]+(?:Z|[+-][\d:]+)?|\b))",
        r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]){11,30}\b",
        r"\b(?:\d{1,3}\.){3}\d{1,3}\b",
        r"(?<run>[\w+/=-]{20,})",
        r"\+?\(?\d(?:[ ()./-]{0,2}\d){8,}",
    ];
    Regex::new(&patterns.join("|")).expect("it is valid")
});

/// `text` without what looks like an address, a card, an account, a phone number or a token.
pub fn masked(text: &str) -> Cow<'_, str> {
    SUSPECT.replace_all(text, |found: &Captures| {
        // A long name, such as that of a type, has few digits or none.
        let is_name =
            |run: regex::Match| run.as_str().bytes().filter(u8::is_ascii_digit).count() < 3;
        let is_harmless =
            found.name("harmless").is_some() || found.name("run").is_some_and(is_name);
        if is_harmless { &found[0] } else { MASK }.to_owned()
    })
}

/// The value of the field or header `name`, as it may be shown.
pub fn value_of<'a>(name: &str, value: &'a str) -> Cow<'a, str> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[A-Z]?[a-z]+|[A-Z]+").expect("it is valid"));
    let words = Vec::from_iter(WORD.find_iter(name).map(|word| word.as_str().to_ascii_lowercase()));
    let letters = words.concat();
    let is_secret = SECRET_PARTS.iter().any(|part| letters.contains(part))
        || words.iter().any(|word| SECRET_WORDS.contains(&&**word));
    if is_secret { MASK.into() } else { masked(value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_looks_personal_or_secret_is_masked_and_the_rest_stays() {
        for (name, value) in [
            ("to", "erika@example.org"),
            ("n", "4111111111111111"),
            ("n", "4111 1111 1111 1111"),
            ("n", "4111-1111-1111-1111-123"),
            ("n", "+49 (30) 1234-5678"),
            ("n", "DE89 3704 0044 0532 0130 00"),
            ("n", "192.0.2.17"),
            ("h", "Bearer abc"),
            ("h", "eyJhbGciOiJub25lIn0.e30."),
            ("h", "sk_live_4eC39HqLyjWDarjtT1zdp7dc"),
            ("h", "sk_live_abcdefGHIJKLmnopQRSTUV"),
            ("h", "AKIAABCDEFGHIJKLMNOP"),
            ("h", "postgres://bob:hunter2@db/x"),
            ("tel", "555-1234"),
            ("user.newPassword", "hunter"),
            ("X-Api-Key", "short"),
            ("card.cvc", "123"),
            ("shipping_address.line", "1 Main Street"),
        ] {
            assert_eq!(value_of(name, value), MASK, "{name}: {value}");
        }
        for (name, value) in [
            ("tenant", "acme"),
            ("company", "12.50"),
            ("author", "2026-12-31T14:05:00.123456+01:00"),
            ("order", "123e4567-e89b-12d3-a456-426614174000"),
            ("type", "OrderPaymentAuthorizedEventV2"),
            ("discarded", "12345678"),
        ] {
            assert_eq!(value_of(name, value), value, "{name}");
        }
        assert_eq!(masked("by.erika@example.org in x"), "<masked> in x");
    }
}
