use programs::compute::*;

wit_bindgen::generate!({ path: "guests/floor.wit", world: "compute" });

struct Plugin;

impl Guest for Plugin {
    fn run_on_number(program: String, input: i64) -> String {
        let run = match program.as_str() {
            "fannkuch" => fannkuch::run,
            "interpreter" => interpreter::run,
            "lru" => lru::run,
            "nbody" => nbody::run,
            "recursion" => recursion::run,
            "routes" => routes::run,
            "sieve" => sieve::run,
            "sorting" => sorting::run,
            "spectral" => spectral::run,
            "strings" => strings::run,
            "template" => template::run,
            "trees" => trees::run,
            _ => panic!("no program {program}"),
        };
        run(input)
    }

    fn run_on_text(program: String, input: String) -> String {
        let run = match program.as_str() {
            "diff" => diff::run,
            "logs" => logs::run,
            "orders" => orders::run,
            "sales" => sales::run,
            "search" => search::run,
            "words" => words::run,
            _ => panic!("no program {program}"),
        };
        run(&input)
    }
}

export!(Plugin);
