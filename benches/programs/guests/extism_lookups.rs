use extism_pdk::{FnResult, host_fn, plugin_fn};

#[host_fn]
extern "ExtismHost" {
    fn get(key: &str) -> String;
}

#[plugin_fn]
pub fn look_up(times: i64) -> FnResult<i64> {
    let mut total = 0;
    for _ in 0..times {
        // SAFETY: the host provides `get` with the signature declared above.
        total += unsafe { get("user:1042") }?.len() as i64;
    }
    Ok(total)
}
