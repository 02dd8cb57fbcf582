// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl generate`.

use crate::{
    cli::Cli,
    output::{self, Exit},
};
use anyhow::Result;
use clap::{Command, CommandFactory, ValueEnum};
use clap_complete::Shell;
use clap_mangen::Man;

#[derive(Clone, Copy, ValueEnum)]
enum Product {
    /// The man page o2ibctl(8)
    Man,
    /// Completions for bash
    Bash,
    /// Completions for zsh
    Zsh,
    /// Completions for fish
    Fish,
}

#[derive(clap::Args)]
pub struct Options {
    /// What to print
    #[arg(value_enum)]
    product: Product,
}

/// One page, with a section for each command.
fn man(command: Command, out: &mut Vec<u8>) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);

    command.build();
    let page = Man::new(command.clone()).section("8");
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    page.render_options_section(out)?;

    for command in command.get_subcommands() {
        let part = Man::new(command.clone());
        let mut text = Vec::new();

        part.render_synopsis_section(&mut text)?;
        part.render_description_section(&mut text)?;
        part.render_options_section(&mut text)?;
        out.extend(format!(".SH \"O2IBCTL {}\"\n", command.get_name().to_uppercase()).bytes());
        out.extend(String::from_utf8(text)?.replace("\n.SH ", "\n.SS ").bytes());
    }
    Ok(page.render_extra_section(out)?)
}

fn render(product: Product) -> Result<String> {
    let mut out = Vec::new();
    let mut complete =
        |shell| clap_complete::generate(shell, &mut Cli::command(), "o2ibctl", &mut out);

    match product {
        Product::Bash => complete(Shell::Bash),
        Product::Zsh => complete(Shell::Zsh),
        Product::Fish => complete(Shell::Fish),
        Product::Man => man(Cli::command(), &mut out)?,
    }
    Ok(String::from_utf8(out)?)
}

pub fn run(options: &Options) -> Result<Exit> {
    output::print(render(options.product)?)?;
    Ok(Exit::Success)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_product_covers_every_option() {
        let command = Cli::command();
        command.clone().debug_assert();

        for &product in Product::value_variants() {
            let text = render(product).unwrap().replace("\\-", "-");
            let options = command.get_subcommands().flat_map(Command::get_arguments);

            for option in options.filter_map(|option| option.get_long()) {
                assert!(text.contains(option), "{option}");
            }
        }
    }
}
