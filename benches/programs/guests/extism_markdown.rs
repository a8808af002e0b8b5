use extism_pdk::{FnResult, plugin_fn};

#[plugin_fn]
pub fn render(text: String) -> FnResult<String> {
    Ok(programs::plugins::markdown::render(&text))
}
