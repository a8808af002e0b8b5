use programs::plugins::calls;

wit_bindgen::generate!({ path: "guests/floor.wit", world: "calls" });

impl From<Request> for calls::Request {
    fn from(Request { method, path, headers, body_size }: Request) -> Self {
        Self { method, path, headers, body_size }
    }
}

struct Plugin;

impl Guest for Plugin {
    fn add(a: i64, b: i64) -> i64 {
        a + b
    }

    fn echo(text: String) -> String {
        text
    }

    fn decide(request: Request) -> Decision {
        let (status, reason) = calls::decide(&request.into());
        Decision { status, reason }
    }

    fn count_allowed(requests: Vec<Request>) -> i64 {
        calls::count_allowed(requests.into_iter().map(Into::into))
    }
}

export!(Plugin);
