//! The kinds of token.

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    /// It is the first on its line.
    pub starts_line: bool,
    pub start: u32,
    pub end: u32,
}

macro_rules! kinds {
    (other { $($other:ident)* } words { $($word:ident $word_text:literal)* } marks { $($mark:ident $mark_text:literal)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Kind { $($other,)* $($word,)* $($mark,)* }

        #[test]
        fn the_source_made_from_wit_avoids_every_reserved_word() {
            $(assert!(hanki_abi::wit::RESERVED.contains(&$word_text), $word_text);)*
        }

        impl Kind {
            pub fn of_word(word: &str) -> Kind {
                match word { $($word_text => Kind::$word,)* _ => Kind::Name }
            }

            /// The longest operator or bracket that the text starts with.
            pub fn of_mark(text: &[u8]) -> Option<(Kind, usize)> {
                $(if text[0] == $mark_text.as_bytes()[0] && text.starts_with($mark_text.as_bytes()) {
                    return Some((Kind::$mark, $mark_text.len()));
                })*
                None
            }

            /// A name or a reserved word.
            pub fn is_word(self) -> bool {
                matches!(self, Kind::Name $(| Kind::$word)*)
            }

            pub fn text(self) -> &'static str {
                match self { $(Kind::$word => $word_text,)* $(Kind::$mark => $mark_text,)* _ => "" }
            }
        }
    };
}

kinds! {
    other { Name Integer Float Byte RawString StringStart StringText HoleStart HoleEnd StringEnd EndOfFile }
    words {
        And "and" Await "await" Break "break" Catch "catch" Const "const" Continue "continue" Def "def" Do "do"
        Else "else" Elsif "elsif" End "end" False "false" For "for" If "if" Impl "impl" In "in" Match "match" Not "not"
        Or "or" Pub "pub" Return "return" SelfValue "self" Spawn "spawn" Struct "struct" Then "then" Throw "throw"
        Trait "trait" True "true" Try "try" Use "use" Var "var" While "while"
    }
    marks {
        OpenParen "(" CloseParen ")" Comma "," DotDot ".." Dot "." ColonColon "::" Colon ":"
        EqualEqual "==" FatArrow "=>" Equal "=" OpenBracket "[" CloseBracket "]" Arrow "->" At "@"
        PlusEqual "+=" Plus "+" MinusEqual "-=" Minus "-" StarEqual "*=" Star "*" SlashEqual "/=" Slash "/"
        ShiftLeftEqual "<<=" ShiftLeft "<<" LessEqual "<=" Less "<"
        ShiftRightEqual ">>=" ShiftRight ">>" GreaterEqual ">=" Greater ">"
        PercentEqual "%=" Percent "%" AndAnd "&&" AmpersandEqual "&=" Ampersand "&"
        BarBar "||" BarEqual "|=" Bar "|" CaretEqual "^=" Caret "^" BangEqual "!=" Bang "!"
        OpenBrace "{" CloseBrace "}" Semicolon ";" Question "?"
    }
}
