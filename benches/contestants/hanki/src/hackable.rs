//! Hackable mode.

use anyhow::Result;
use hanki::{Hackable, Host, Origin};
use harness::inputs::{self, Input};
use harness::{Hack, Work, program, repeated};

use crate::{Markdown, OnNumber, first_answers, optimised};

pub fn work(hack: Hack) -> Result<Work> {
    Ok(match hack {
        Hack::Eval => {
            let plugin = markdown(true)?;
            let mut round = 0;
            repeated(move || {
                round += 1;
                Ok(plugin
                    .reflect()?
                    .eval::<i64>(&format!(r#"escape("<{round}>").len() - {round}.to_string().len()"#))?)
            })
        }
        Hack::Set => {
            let (plugin, mut round) = (markdown(true)?, 0);
            first_answers(move || {
                round += 1;
                let source = format!(
                    r#"|target| not target.contains(":") or target.starts_with("https://") or target == "{round}""#
                );
                plugin.reflect()?.set("is_safe_link", &source)?;
                Ok(plugin.clone())
            })
        }
        Hack::Render { is_hackable } => {
            let plugin = markdown(is_hackable)?;
            repeated(move || Ok(plugin.render(inputs::DOCUMENT)?))
        }
        Hack::Hooked => {
            // Mentioning it is enough for the compiler to give every function its hook.
            let source = std::fs::read_to_string(program("compute/recursion.hk"))? + "\n# reflect.set!\n";
            let builder = Host::new()?.plugin::<OnNumber>().hackable(Hackable::Full);
            let plugin = builder.load(Origin::source("recursion.hk", source))?;
            let Input::Number(number) = inputs::for_program("recursion")? else { anyhow::bail!("it takes a number") };
            repeated(move || Ok(plugin.run(number)?))
        }
    })
}

fn markdown(is_hackable: bool) -> Result<Markdown> {
    let plain = Host::new()?.plugin::<Markdown>();
    let builder = if is_hackable { plain.hackable(Hackable::Full) } else { plain };
    Ok(optimised(builder.load(program("plugins/markdown.hk"))?))
}
