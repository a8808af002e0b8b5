use extism_pdk::{FnResult, plugin_fn};
use programs::plugins::calls;

#[plugin_fn]
pub fn add(input: Vec<u8>) -> FnResult<i64> {
    let (a, b) = input.split_at(8);
    Ok(i64::from_le_bytes(a.try_into()?) + i64::from_le_bytes(b.try_into()?))
}

#[plugin_fn]
pub fn echo(text: String) -> FnResult<String> {
    Ok(text)
}

#[plugin_fn]
pub fn decide(input: Vec<u8>) -> FnResult<Vec<u8>> {
    Ok(postcard::to_vec(&calls::decide(&postcard::from_bytes(&input)?))?)
}

#[plugin_fn]
pub fn count_allowed(input: Vec<u8>) -> FnResult<i64> {
    Ok(calls::count_allowed(postcard::from_bytes::<Vec<_>>(&input)?))
}
