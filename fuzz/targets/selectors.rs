//! Label selectors, against a parser that works on tokens.
//!
//! The first line of the input is a selector, and each further line is a label, as `key=value`.
#![no_main]

use kube_informer::{ErrorKind, Interner, Object, Selector};
use std::collections::BTreeMap;

const SYMBOLS: [&str; 9] = ["==", "!=", "=", "!", "<", ">", "(", ")", ","];
/// A server takes no other character for a space.
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

fn tokens(mut text: &str) -> Vec<&str> {
    let symbol = |text: &str| SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)).map(|symbol| symbol.len());
    let next = || {
        text = text.trim_start_matches(SPACES);
        let word = text.char_indices().find(|&(at, next)| SPACES.contains(&next) || symbol(&text[at..]).is_some());
        let token;
        (token, text) = text.split_at(symbol(text).or(word.map(|(at, _)| at)).unwrap_or(text.len()));
        Some(token).filter(|token| !token.is_empty())
    };
    std::iter::from_fn(next).collect()
}

fn is_name(text: &str, inner: &[u8]) -> bool {
    let is_allowed = |(at, byte): (usize, u8)| {
        byte.is_ascii_alphanumeric() || (inner.contains(&byte) && at > 0 && at + 1 < text.len())
    };
    !text.is_empty() && text.bytes().enumerate().all(is_allowed)
}

fn value(text: &str) -> Option<&str> {
    (text.len() <= 63 && is_name(text, b"-_.")).then_some(text)
}

fn key(text: &str) -> Option<&str> {
    let (domain, name) = text.rsplit_once('/').unwrap_or(("a", text));
    let is_domain = domain.len() <= 253 && domain.split('.').all(|part| is_name(part, b"-"));
    value(name).filter(|_| is_domain && domain == domain.to_lowercase()).map(|_| text)
}

/// Whether the labels match, or `None` if the tokens are no selector.
fn evaluate(tokens: &[&str], labels: &BTreeMap<&str, &str>) -> Option<bool> {
    let is_set = matches!(tokens, [_, "in" | "notin", "(", ..]);
    let end = tokens.iter().position(|&token| token == if is_set { ")" } else { "," });
    let (first, rest) = tokens.split_at(end.map_or(tokens.len(), |end| end + usize::from(is_set)));
    let label = |name| Some(labels.get(key(name)?).copied());
    let is = |name, operand: &[&str]| match *operand {
        [] => Some(label(name)? == Some("")),
        [text] => Some(label(name)? == Some(value(text)?)),
        _ => None,
    };
    let matches = match *first {
        ["!", name] => label(name)?.is_none(),
        [name] => label(name)?.is_some(),
        [name, operator @ ("=" | "==" | "!="), ref operand @ ..] => is(name, operand)? == (operator != "!="),
        [name, operator @ ("in" | "notin"), "(", ref set @ .., ")"] => {
            // A server refuses a set that ends in an even number of commas.
            Some(set.iter().rev().take_while(|&&token| token == ",").count()).filter(|&n| n == 0 || n % 2 == 1)?;
            let hits: Option<Vec<_>> = set.split(|&token| token == ",").map(|operand| is(name, operand)).collect();
            hits?.contains(&true) == (operator == "in")
        }
        [name, operator @ ("<" | ">"), bound] => {
            let (bound, number) = (value(bound)?.parse::<i64>().ok()?, label(name)?.and_then(|text| text.parse().ok()));
            number.is_some_and(|number: i64| if operator == "<" { number < bound } else { number > bound })
        }
        _ => return None,
    };
    match rest {
        [] => Some(matches),
        [",", rest @ ..] => Some(evaluate(rest, labels)? && matches),
        _ => None,
    }
}

fn run(input: &str) {
    let (text, labels) = input.split_once('\n').unwrap_or((input, ""));
    let labels: BTreeMap<_, _> = labels.lines().filter_map(|line| line.split_once('=')).collect();
    let json = serde_json::json!({"metadata": {"name": "a", "labels": labels}}).to_string();
    let object: Object<()> = Interner::new().intern(json.as_bytes(), None).unwrap();
    let (tokens, parsed) = (tokens(text), text.parse::<Selector>());
    let expected = if tokens.is_empty() { Some(true) } else { evaluate(&tokens, &labels) };
    assert_eq!(parsed.as_ref().ok().map(|selector| selector.matches(&object)), expected, "{text:?} is {parsed:?}");
    match parsed {
        Ok(selector) => assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector),
        Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidInput),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(&String::from_utf8_lossy(input)));
