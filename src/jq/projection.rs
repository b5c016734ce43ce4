//! Cuts JSON down to the paths that a jq expression can see. Building jq's values takes ten times
//! as long as passing over the text, and most expressions ask about one field.

use std::fmt;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::Part;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::value::RawValue;

/// What an expression can see of one value.
#[derive(Default)]
pub struct Projection {
    is_whole: bool,
    fields: Vec<(String, Projection)>,
    items: Vec<(usize, Projection)>,
}

/// Writes a value of the same type, with no more in it than its projection.
struct Cut<'a>(&'a Projection, &'a mut Vec<u8>);

/// Finds a key among the fields.
struct Field<'a>(&'a Projection);

impl Projection {
    /// `None` unless it is certain that `code` reaches its input only through paths that it names.
    pub fn of(code: &str) -> Option<Self> {
        let mut projection = Projection::default();
        projection.add(&jaq_core::load::parse(code, |parser| parser.term())?)?;
        (!projection.is_whole).then_some(projection)
    }

    /// `None` if `body` is not JSON, or is not of the shape that the paths expect.
    pub fn apply(&self, body: &[u8]) -> Option<Vec<u8>> {
        let mut input = serde_json::Deserializer::from_str(simdutf8::basic::from_utf8(body).ok()?);
        let mut json = Vec::with_capacity(64);
        Cut(self, &mut json).deserialize(&mut input).and_then(|()| input.end()).ok()?;
        Some(json)
    }

    /// The projection of what `part` leads to, if that is a field or an item which it names.
    fn descend(&mut self, part: &Part<Term<&str>>) -> Option<&mut Projection> {
        fn entry<K: PartialEq>(all: &mut Vec<(K, Projection)>, key: K) -> &mut Projection {
            let at = all.iter().position(|it| it.0 == key).unwrap_or_else(|| {
                all.push((key, Projection::default()));
                all.len() - 1
            });
            &mut all[at].1
        }
        match part {
            Part::Index(Term::Str(None, name)) => match name[..] {
                [StrPart::Str(name)] => Some(entry(&mut self.fields, name.to_owned())),
                _ => None,
            },
            Part::Index(Term::Num(index)) => Some(entry(&mut self.items, index.parse().ok()?)),
            _ => None,
        }
    }

    fn add_path(&mut self, path: &mut dyn Iterator<Item = &Part<Term<&str>>>) {
        match path.next().and_then(|part| self.descend(part)) {
            Some(inner) => inner.add_path(path),
            None => self.is_whole = true,
        }
    }

    fn add(&mut self, term: &Term<&str>) -> Option<()> {
        use BinaryOp::{Alt, And, Cmp, Comma, Math, Or, Pipe};
        match term {
            Term::Num(_) | Term::Var(_) | Term::Arr(None) => Some(()),
            Term::Call("true" | "false" | "null", arguments) => arguments.is_empty().then_some(()),
            Term::Str(None, parts) => parts.iter().try_for_each(|part| match part {
                StrPart::Term(inner) => self.add(inner),
                _ => Some(()),
            }),
            // What follows a pipe sees only what comes through it.
            Term::Neg(inner) | Term::Arr(Some(inner)) | Term::BinOp(inner, Pipe(None), _) => {
                self.add(inner)
            }
            Term::BinOp(left, Comma | Alt | Or | And | Math(_) | Cmp(_), right) => {
                self.add(left).and(self.add(right))
            }
            Term::Path(head, path) => {
                match &**head {
                    Term::Id => self.add_path(&mut path.0.iter().map(|(part, _)| part)),
                    head => self.add(head)?,
                }
                // An index, as in `.lines[.first]`, is worked out from the whole input.
                path.0.iter().try_for_each(|(part, _)| match part {
                    Part::Index(index) => self.add(index),
                    Part::Range(from, to) => {
                        from.iter().chain(to).try_for_each(|end| self.add(end))
                    }
                })
            }
            _ => None,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Cut<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        match self.0.is_whole {
            true => self.write(<&RawValue>::deserialize(input)?.get()),
            false => input.deserialize_any(self),
        }
    }
}

impl Cut<'_> {
    fn write<E>(self, json: &str) -> Result<(), E> {
        self.1.extend_from_slice(json.as_bytes());
        Ok(())
    }

    /// Puts `bracket` in place of the last comma, if there is one.
    fn close<E>(self, bracket: &str) -> Result<(), E> {
        self.1.pop_if(|last| *last == b',');
        self.write(bracket)
    }
}

/// It refuses a path into a number, a flag or a string, and leaves those to the whole body.
impl<'de> Visitor<'de> for Cut<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.write("null")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        self.1.push(b'{');
        while let Some(field) = map.next_key_seed(Field(self.0))? {
            let Some((name, inner)) = field else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            serde_json::to_writer(&mut *self.1, name).map_err(serde::de::Error::custom)?;
            self.1.push(b':');
            map.next_value_seed(Cut(inner, self.1))?;
            self.1.push(b',');
        }
        self.close("}")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.1.push(b'[');
        let wanted = self.0.items.iter().map(|it| it.0.saturating_add(1)).max().unwrap_or(0);
        for at in 0..wanted {
            let item = match self.0.items.iter().find(|it| it.0 == at) {
                Some((_, inner)) => items.next_element_seed(Cut(inner, self.1))?,
                None => items.next_element::<IgnoredAny>()?.map(|_| self.1.push(b'0')),
            };
            if item.is_none() {
                return self.close("]");
            }
            self.1.push(b',');
        }
        while items.next_element::<IgnoredAny>()?.is_some() {}
        self.close("]")
    }
}

impl<'de, 'a> DeserializeSeed<'de> for Field<'a> {
    type Value = Option<&'a (String, Projection)>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for Field<'a> {
    type Value = Option<&'a (String, Projection)>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.fields.iter().find(|field| field.0 == key))
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;
    use crate::jq::program::Program;

    fn outputs(program: &Program, json: &[u8]) -> Vec<Option<String>> {
        let outputs = program.run(jaq_json::read::parse_single(json).unwrap(), []);
        outputs.map(|output| Some(output.ok()?.to_string())).collect()
    }

    #[test]
    fn an_expression_gives_the_same_on_the_projection_as_on_the_whole() {
        #[rustfmt::skip]
        let terms = [
            ".", "..", ".[]", ".a", ".a?", ".b.c", r#".["b"]"#, r#"."\u0061""#, ".l[.i]", ".l[.i:]",
            ".l[]", ".[.k]", r#".["\(.k)"]"#, "(.b).c", "[.a]", "-.a", "{a}", r#""\(.a)""#, "@json",
            "length", "keys", r#"has("a")"#, "1", "null", ".big", "(.a = 5)", "(.b as $b | .a)",
            ".l[0]", ".l[1]", ".l[5]", ".l[-1]", ".l[0.5]", ".b", ".b[0]", ".l.c", ".m[1].n", ".m[0].n", ".m[2].n.o",
            ".m[].n", ".z.y", ".[0]",
        ];
        let body = br#"{"a":0,"b":{"c":2.50},"l":[7,8],"i":1,"k":"a","a":1,"m":[null,{"n":3,"p":4},{}],"big":12345678901234567890123}"#;
        let mut projected = 0;
        let pairs = iproduct!(terms, ["|", ",", "==", "+", "//", "and"], terms);
        let mut rng = fastrand::Rng::with_seed(1);
        let pairs = pairs
            .filter(|_| rng.u8(..12) == 0)
            .map(|(left, op, right)| format!("{left} {op} {right}"));
        for code in terms.map(String::from).into_iter().chain(pairs) {
            let Some(projection) = Projection::of(&code) else { continue };
            let (program, part) =
                (Program::compile(&code, &[]).unwrap(), projection.apply(body).unwrap());
            assert_eq!(outputs(&program, &part), outputs(&program, body), "{code}");
            projected += 1;
        }
        assert!(projected > 50, "{projected}");
    }

    #[test]
    fn only_the_named_fields_are_left() {
        let projection = Projection::of(".customer.id > 100").unwrap();
        let part = projection.apply(br#"{"lines": [1, 2], "customer": {"id": 7}}"#);
        assert_eq!(part.unwrap(), br#"{"customer":{"id":7}}"#);
        let part = Projection::of(".[1].a").unwrap().apply(br#"[{"a": 1}, {"b": 2, "a": [3]}, 4]"#);
        assert_eq!(part.unwrap(), br#"[0,{"a":[3]}]"#);
        assert_eq!(projection.apply(br#"{"customer": {}, "cut": ["#), None);
    }
}
