//! Sources that are very deep, very wide, or small but explosive. Each is made at any size `n`.

pub struct Extreme {
    pub name: &'static str,
    pub source: fn(usize) -> String,
}

pub const ALL: [&[Extreme]; 5] = [TOO_DEEP, WRONG, WIDE, CHAINS, EXPLOSIVE];

const fn extreme(name: &'static str, source: fn(usize) -> String) -> Extreme {
    Extreme { name, source }
}

/// `n` copies of the text, with `$` as the number of each and `%` as the number after it.
fn each(n: usize, text: &str) -> String {
    (0..n).map(|i| text.replace('$', &i.to_string()).replace('%', &(i + 1).to_string())).collect()
}

fn nest(n: usize, open: &str, inside: &str, close: &str) -> String {
    each(n, open) + inside + &close.repeat(n)
}

/// An export with this body, so that the code is not dropped as dead.
fn gives(ty: &str, body: String) -> String {
    format!("pub def f(x: int, s: string) -> {ty}\n{body}\nend\n")
}

fn int(body: String) -> String {
    gives("int", body)
}

fn shown(value: String) -> String {
    gives("string", format!("v = {value}\n\"#{{v}} #{{v == v}}\""))
}

/// Past the limit on nesting, so refused.
pub const TOO_DEEP: &[Extreme] = &[
    extreme("deep parentheses", |n| int(nest(n, "(", "x", ")"))),
    extreme("deep lists", |n| shown(nest(n, "[", "x", "]"))),
    extreme("deep maps", |n| shown(nest(n, "{1: ", "x", "}"))),
    extreme("deep calls", |n| int(nest(n, "f(", "x", ", s)"))),
    extreme("deep ifs", |n| int(nest(n, "if x > $ then\n", "x", "\nelse 0 end"))),
    extreme("deep loops", |n| int(nest(n, "while x > $\n", "", "end\n") + "x")),
    extreme("deep matches", |n| int(nest(n, "match x\n_ -> ", "x", "\nend"))),
    extreme("deep closures", |n| int(format!("_ = {}\nx", nest(n, "|| ", "x", "")))),
    extreme("deep negation", |n| int(nest(n, "- ", "x", ""))),
    extreme("deep not", |n| gives("bool", nest(n, "not ", "true", ""))),
    extreme("deep returns", |n| int(nest(n, "return ", "x", ""))),
    extreme("deep interpolation", |n| gives("string", nest(n, "\"#{", "x", "}\""))),
    extreme("deep types", |n| gives(&nest(n, "List<", "int", ">"), "[]".into())),
    extreme("deep function types", |n| gives(&nest(n, "() -> ", "int", ""), "panic(s)".into())),
    extreme("deep patterns", |n| int(format!("match None\n{} -> 1\n_ -> 0\nend", nest(n, "Some(", "1", ")")))),
    extreme("deep unclosed brackets", |n| int(nest(n, "([{", "", ""))),
];

/// Refused for what they say.
pub const WRONG: &[Extreme] = &[
    extreme("endless function", |_| format!("def g<T>(x: T) -> int\ng([x])\nend\n{}", int("g(x)".into()))),
    extreme("endless doubling", |_| format!("def g<T>(x: T) -> int\ng((x, x))\nend\n{}", int("g(x)".into()))),
    extreme("endless fork", |_| {
        format!("def g<T>(x: T) -> int\ng([x]) + g(Some(x)) + g((x, 1))\nend\n{}", int("g(x)".into()))
    }),
    extreme("endless pair of functions", |_| {
        format!("def g<T>(x: T) -> int\nh(|| x)\nend\ndef h<T>(x: T) -> int\ng(x)\nend\n{}", int("g(x)".into()))
    }),
    extreme("endless type", |_| format!("type N<T>\nA(T)\nB(N<(T, T)>)\nend\n{}", shown("A(x)".into()))),
    extreme("endless struct", |_| {
        format!("struct N<T>\na: T\nb: List<N<List<T>>>\nend\n{}", shown("N(a: x, b: [])".into()))
    }),
    extreme("endless trait", |_| {
        let method =
            "trait A\ndef a(self) -> int\nend\nimpl<T> A for List<T>\ndef a(self) -> int\n[self].a()\nend\nend\n";
        method.to_owned() + &int("[x].a()".into())
    }),
    extreme("type that holds itself", |_| int("var xs = []\nxs.push(xs)\nx".into())),
    extreme("cycle of constants", |n| {
        each(n, "const C_$: int = C_%\n") + &format!("const C_{n}: int = C_0\n") + &int("C_0".into())
    }),
    extreme("huge integer", |n| int("9".repeat(n))),
    extreme("unknown names", |n| int(each(n, "known$ = unknown$\n") + "x")),
    extreme("unknown functions", |n| each(n, "def known$() -> int\nunknown$()\nend\n")),
    extreme("unknown fields", |n| {
        format!("struct S\n{}end\ndef g(s: S)\n{}end\n", each(n, "known$: int\n"), each(n, "_ = s.unknown$\n"))
    }),
    extreme("long unknown name", |n| int(format!("{0}b = 1\n{0}c", "a".repeat(n)))),
    extreme("errors on one line", |n| int(format!("[{}].len()", each(n, "x + s, ")))),
    extreme("bad characters", |n| "§\0`".repeat(n)),
    extreme("unclosed functions", |n| each(n, "def f$()\nif true\n")),
    extreme("unclosed string", |n| int(format!("\"{}", "a\n".repeat(n)))),
    extreme("duplicates", |n| "def f()\nend\n".repeat(n)),
    extreme("missing cases", |n| {
        format!("type T\n{}end\ndef g(t: T)\nmatch t\nCase0 -> ()\nend\nend\n", each(n, "Case$\n"))
    }),
];

/// Ordinary code, only a lot of it. At a few thousand, each must compile.
pub const WIDE: &[Extreme] = &[
    extreme("many functions", |n| {
        each(n, "def g$(x: int) -> int\nif x < 0 then 0 else g%(x - 1) + 1 end\nend\n")
            + &format!("def g{n}(x: int) -> int\nx\nend\n")
            + &int("g0(x)".into())
    }),
    extreme("many callees", |n| {
        each(n, "def g$(s: string) -> int\n(s + \"$\").len()\nend\n")
            + &int(format!("var t = 0\n{}t", each(n, "t += g$(s)\n")))
    }),
    extreme("many locals", |n| int(format!("v0 = x\n{}v{n}", each(n, "v% = v$ * x + $\n")))),
    extreme("many live strings", |n| {
        int(format!("{}var t = 0\n{}t", each(n, "v$ = s + \"$\"\n"), each(n, "t += v$.len()\n")))
    }),
    extreme("many branches", |n| int(format!("var t = s\n{}t.len()", each(n, "if t.len() > x + $ then t += s end\n")))),
    extreme("many loops", |n| int(format!("var t = 0\n{}t", each(n, "for i in 0..x\nt += i ^ $\nend\n")))),
    extreme("many elsifs", |n| int(format!("if x < 0 then 0\n{}else 1 end", each(n, "elsif x == $ then x * %\n")))),
    extreme("many integer arms", |n| int(format!("match x\n{}_ -> 0\nend", each(n, "$ -> x * %\n")))),
    extreme("many string arms", |n| int(format!("match s\n{}_ -> 0\nend", each(n, "\"$\" -> %\n")))),
    extreme("many guarded arms", |n| {
        int(format!("match (x, s)\n{}_ -> 0\nend", each(n, "($, t) if t.len() > $ -> %\n")))
    }),
    extreme("many alternatives", |n| int(format!("match x\n{}-1 -> 1\n_ -> 0\nend", each(n, "$ | ")))),
    extreme("many variants", |n| {
        let matching = format!("def g(t: T) -> int\nmatch t\n{}end\nend\n", each(n, "Case$(n) -> n + $\n"));
        format!("type T\n{}end\n{matching}{}", each(n, "Case$(int)\n"), shown("[Case0(x)].map(|t| (t, g(t)))".into()))
    }),
    extreme("many fields", |n| {
        format!("struct S\n{}end\n{}", each(n, "a$: string\n"), shown(format!("S({})", each(n, "a$: s, "))))
    }),
    extreme("many types", |n| {
        each(n, "struct Type$\na: string\nend\n")
            + &int(format!("var t = 0\n{}t", each(n, "t += Type$(a: s).a.len()\n")))
    }),
    extreme("many methods", |n| {
        let methods = each(n, "def m$(self) -> int\nself.a + $\nend\n");
        format!("struct S\na: int\nend\nimpl S\n{methods}end\n")
            + &int(format!("var t = 0\n{}t", each(n, "t += S(a: x).m$()\n")))
    }),
    extreme("many constants", |n| {
        each(n, "const C_$: string = \"#{$}\"\n") + &shown(format!("[{}]", each(n, "C_$, ")))
    }),
    extreme("many closures", |n| int(format!("[{}][x]()", each(n, "|| x + $, ")))),
    extreme("many elements", |n| shown(format!("[{}]", each(n, "$, ")))),
    extreme("many entries", |n| shown(format!("{{{}}}", each(n, "\"$\": x, ")))),
    extreme("many interpolations", |n| gives("string", format!("\"{}\"", each(n, "$#{x}")))),
    extreme("long string", |n| gives("string", format!("\"{}\"", each(n, "line $ \\u{e9}\\n")))),
    extreme("long float", |n| gives("float", format!("0.{}", "3".repeat(n)))),
    extreme("long name", |n| int(format!("{0} = x\n{0}", "a".repeat(n)))),
    extreme("long comments", |n| each(n, "## line $\n") + &int(each(n, "# line $\n\n") + "x")),
];

/// Flat to read, but deep as a tree, or wider than WebAssembly allows. Each is compiled or refused.
pub const CHAINS: &[Extreme] = &[
    extreme("chain of sums", |n| int(format!("x{}", " + x".repeat(n)))),
    extreme("chain of joins", |n| gives("string", format!("s{}", " + s".repeat(n)))),
    extreme("chain of and", |n| gives("bool", each(n, "x != $ and ") + "true")),
    extreme("chain of or", |n| int("s.parse_int() or ".repeat(n) + "0")),
    extreme("chain of methods", |n| gives("string", format!("s{}", "\n.trim()".repeat(n)))),
    extreme("chain of fields", |n| {
        format!("struct S\na: List<S>\nend\ndef g(s: S) -> S\ns{}\nend\n", ".a[0]".repeat(n))
    }),
    extreme("chain of list types", |n| gives("string", format!("v0 = x\n{}\"#{{v{n}}}\"", each(n, "v% = [v$]\n")))),
    extreme("chain of structs", |n| {
        each(n, "struct Type$\na: Option<Type%>\nend\n")
            + &format!("struct Type{n}\na: int\nend\n")
            + &shown("Type0(a: None)".into())
    }),
    extreme("chain of constants", |n| {
        each(n, "const C_$: int = C_% + 1\n") + &format!("const C_{n}: int = 0\n") + &int("C_0".into())
    }),
    extreme("chain of generics", |n| {
        each(n, "def g$<T>(x: T) -> T\ng%(x)\nend\n")
            + &format!("def g{n}<T>(x: T) -> T\nx\nend\n")
            + &int("g0(x)".into())
    }),
    extreme("chain of wrappers", |n| {
        each(n, "def g$(x: int) -> int\ng%(x)\nend\n")
            + &format!("def g{n}(x: int) -> int\nx + 1\nend\n")
            + &int("g0(x)".into())
    }),
    extreme("cycle that hands on a string", |n| {
        each(n, "def g$(s: string, x: int) -> string\nif x < 0 then \"a\" else g%(s, x - 1) + \"c\" end\nend\n")
            + &format!("def g{n}(s: string, x: int) -> string\nif x < 0 then g0(\"a\", x) + \"b\" else s end\nend\n")
            + &gives("string", "g0(s, x)".into())
    }),
    extreme("chain of loops", |n| {
        int(format!("var xs = [x]\n{}xs.len()", each(n, "for i in 0..x\nxs[i] += $\nend\n")))
    }),
    extreme("chain of unknowns", |n| {
        int(format!("var v0 = []\n{}v{n}.push(x)\nv0.len()", each(n, "var v% = []\nv% = v$\n")))
    }),
    extreme("chain of captures", |n| int(format!("v0 = || x\n{}v{n}()", each(n, "v% = || v$() + 1\n")))),
    extreme("many exports", |n| each(n, "pub def export$(x: int) -> int\nx + $\nend\n")),
    extreme("many parameters", |n| {
        format!(
            "def g({}) -> int\nif a0 > 0 then g({1}) + 1 else 0 end\nend\n",
            each(n, "a$: int, "),
            each(n, "a$ - 1, ")
        ) + &int(format!("g({})", "x, ".repeat(n)))
    }),
    extreme("many exported parameters", |n| format!("pub def g({}) -> string\na0\nend\n", each(n, "a$: string, "))),
    extreme("many exported fields", |n| {
        format!("pub struct S\n{}end\npub def g(s: S) -> S\ns\nend\n", each(n, "a$: string\n"))
    }),
    extreme("many exported variants", |n| {
        format!("pub type T\n{}end\npub def g(t: T) -> T\nt\nend\n", each(n, "Case$(string)\n"))
    }),
    extreme("many tuple parts", |n| shown(format!("({})", "s, ".repeat(n)))),
    extreme("many type parameters", |n| {
        format!("def g<{}>({})\nend\n", each(n, "T$, "), each(n, "_: T$, "))
            + &int(format!("g({})\nx", "x, ".repeat(n)))
    }),
    extreme("many captures", |n| {
        int(format!("{}g = || [{}]\ng().len()", each(n, "v$ = s + \"$\"\n"), each(n, "v$, ")))
    }),
    extreme("many errors thrown", |n| {
        let thrower = format!(
            "def g(x: int) [{}]\n{}end\n",
            each(n, "throws Error$, "),
            each(n, "if x == $ then throw Error$(a: x) end\n")
        );
        each(n, "struct Error$\na: int\nend\n")
            + &thrower
            + &int(format!("try\ng(x)\n0\n{}end", each(n, "catch e: Error$\ne.a\n")))
    }),
    extreme("many exits with much alive", |n| {
        int(each(n, "v$ = s + \"$\"\nif v$.len() == x then return $ end\n") + &format!("[{}].len()", each(n, "v$, ")))
    }),
    extreme("many variables round a loop", |n| {
        let changes = each(n, "if i == $ then v$ += 1 end\n");
        int(format!("{}for i in 0..x\n{changes}end\n[{}].sum()", each(n, "var v$ = x\n"), each(n, "v$, ")))
    }),
];

/// Short, but exponential for a compiler that takes them at their word. Each is compiled or refused.
pub const EXPLOSIVE: &[Extreme] = &[
    extreme("doubling tuples", |n| {
        gives("string", format!("v0 = s\n{}\"#{{v{} == v{1}}}\"", each(steps(n), "v% = (v$, v$)\n"), steps(n)))
    }),
    extreme("doubling tuples in an error", |n| {
        int(format!("v0 = s\n{}v{}", each(steps(n), "v% = (v$, v$)\n"), steps(n)))
    }),
    extreme("doubling unknowns", |n| {
        let both = each(steps(n), "v% = (v$, v$)\nw% = (w$, w$)\n");
        gives("bool", format!("v0 = None\nw0 = Some(x)\n{both}v{} == w{0}", steps(n)))
    }),
    extreme("doubling calls", |n| {
        format!("def d<T>(x: T) -> (T, T)\n(x, x)\nend\n{}", shown(nest(steps(n), "d(", "s", ")")))
    }),
    extreme("doubling structs", |n| doubling_structs(n) + &shown("Type0(a: None, b: None)".into())),
    extreme("doubling exported structs", |n| doubling_structs(n) + "pub def g(t: Type0) -> Type0\nt\nend\n"),
    extreme("doubling defaults", |n| {
        each(steps(n), "struct Type$\na: Type% = Type%()\nb: Type% = Type%()\nend\n")
            + &format!("struct Type{}\na: int = 1\nend\n", steps(n))
            + &shown("Type0()".into())
    }),
    extreme("doubling empty tuples", |n| {
        gives("string", format!("v0 = ()\n{}\"#{{v{}}}\"", each(steps(n), "v% = (v$, v$)\n"), steps(n)))
    }),
    extreme("doubling instances", |n| {
        each(steps(n), "def g$<T>(x: T) -> int\ng%([x]) + g%(Some(x))\nend\n")
            + &format!("def g{}<T>(_: T) -> int\n1\nend\n", steps(n))
            + &int("g0(x)".into())
    }),
    extreme("doubling inlining", |n| {
        each(steps(n), "def g$(x: int) -> int\ng%(g%(x))\nend\n")
            + &format!("def g{}(x: int) -> int\nx + 1\nend\n", steps(n))
            + &int("g0(x)".into())
    }),
    extreme("doubling constants", |n| {
        each(steps(n), "const C_$: string = C_% + C_%\n")
            + &format!("const C_{}: string = \"ab\"\n", steps(n))
            + &int("C_0.len()".into())
    }),
    extreme("doubling closures", |n| {
        int(format!("v0 = |y: int| y + x\n{}v{}(x)", each(steps(n), "v% = |y: int| v$(v$(y))\n"), steps(n)))
    }),
    extreme("nested compound assignment", |n| {
        int(format!("var t = [x]\n{}x", nest(steps(n), "t[if x > 0 then\n", "", "0 else 0 end] += 1\n")))
    }),
    extreme("product of alternatives", |n| {
        int(format!("match ({})\n({}) -> 1\n_ -> 0\nend", "x, ".repeat(steps(n)), "0 | 1, ".repeat(steps(n))))
    }),
    extreme("diagonal match", |n| {
        let n = steps(n);
        let arms: String = (0..n)
            .map(|i| format!("({0}true, {1}{0}true, {1}) -> {i}\n", "_, ".repeat(i), "_, ".repeat(n - 1 - i)))
            .collect();
        int(format!("match ({})\n{arms}_ -> 0\nend", each(2 * n, "x > $, ")))
    }),
    extreme("match that encodes satisfiability", |n| {
        let (n, mut rng) = (steps(n), fastrand::Rng::with_seed(1));
        let arms = (0..5 * n).map(|_| {
            let mut row = vec!["_"; n];
            (0..3).for_each(|_| row[rng.usize(..n)] = if rng.bool() { "true" } else { "false" });
            format!("({}) -> 1\n", row.join(", "))
        });
        int(format!("match ({})\n{}end", each(n, "x > $, "), arms.collect::<String>()))
    }),
];

/// 20 for a size of 1,000, 80 for 10,000 and 140 for 100,000: within the limit on nesting.
fn steps(n: usize) -> usize {
    20 + 60 * (n / 1000).max(1).ilog10() as usize
}

fn doubling_structs(n: usize) -> String {
    each(steps(n), "pub struct Type$\na: Option<Type%>\nb: Option<Type%>\nend\n")
        + &format!("pub struct Type{}\na: string\nend\n", steps(n))
}
