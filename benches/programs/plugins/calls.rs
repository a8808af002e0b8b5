#[derive(serde::Deserialize)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body_size: i64,
}

const METHODS: [&str; 5] = ["GET", "HEAD", "POST", "PUT", "DELETE"];
const BLOCKED_AGENTS: [&str; 3] = ["crawler", "spider", "scraper"];

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
}

pub fn decide(request: &Request) -> (i64, String) {
    if !METHODS.contains(&request.method.as_str()) {
        return (405, "unknown method".into());
    }
    let agent = header(request, "user-agent").unwrap_or("").to_lowercase();
    if BLOCKED_AGENTS.iter().any(|blocked| agent.contains(blocked)) {
        return (403, "blocked agent".into());
    }
    let Some(authorization) = header(request, "authorization") else { return (401, "no token".into()) };
    let token: Vec<_> = authorization.strip_prefix("Bearer ").unwrap_or("").split('.').collect();
    if token.len() != 3 {
        return (401, "malformed token".into());
    }
    let segments: Vec<_> = request.path.split('/').collect();
    if segments.len() < 5 || segments[2] != "tenants" || segments.contains(&"..") {
        return (404, "no such route".into());
    }
    if segments[3] != token[0] {
        return (403, "another tenant's data".into());
    }
    let reads = request.method == "GET" || request.method == "HEAD";
    let scope = [segments[4], if reads { ":read" } else { ":write" }].concat();
    if !token[1].split(',').any(|held| held == scope) {
        return (403, format!("needs {scope}"));
    }
    if !reads {
        if !header(request, "content-type").unwrap_or("").starts_with("application/json") {
            return (415, "not JSON".into());
        }
        if request.body_size > 1_048_576 {
            return (413, "too large".into());
        }
    }
    (200, format!("{} has {scope}", token[0]))
}

pub fn count_allowed(requests: impl IntoIterator<Item = Request>) -> i64 {
    requests.into_iter().filter(|request| decide(request).0 == 200).count() as i64
}
