//! The examples that close each command's `--help`.

pub const MAIN: &str = "\
Examples:
  samestream demo                                       See it work, with no broker
  samestream infer payments.csv > risk.sql              Start a job from a file
  samestream replay risk.sql --input payments=lake/     Build a training set
  samestream run risk.sql --listen                      Run it live, with a page and metrics
  samestream status risk.sql                            Ask why there is no output";

pub const RUN: &str = "\
Examples:
  samestream run risk.sql --var KAFKA=localhost:9092
  samestream run risk.sql --state s3://lake/state/risk --listen --log-format json
  samestream run risk.sql --backfill payments=s3://lake/payments
  samestream run risk.sql --listen 8080 --log-answers scores/
  samestream run risk.sql --until caught-up";

pub const REPLAY: &str = "\
Examples:
  samestream replay risk.sql --input payments=lake/
  samestream replay risk.sql --from 2025-03-01 --to 2025-04-01 --out march
  samestream replay risk.sql --input payments=payments.csv --format csv --overwrite";

pub const VERIFY: &str = "\
Examples:
  samestream verify risk.sql
  samestream verify risk.sql --state s3://lake/state/risk --input payments=lake/";

pub const EXPLAIN: &str = "\
Examples:
  samestream explain risk.sql
  samestream explain risk.sql --state risk.state
  samestream explain risk.sql --analyze --input payments=lake/";

pub const STATUS: &str = "\
Examples:
  samestream status risk.sql
  samestream status risk.sql --state s3://lake/state/risk --json";

pub const INFER: &str = "\
Examples:
  samestream infer payments.csv
  samestream infer s3://lake/payments/ --option format=json";

pub const DEMO: &str = "\
Examples:
  samestream demo
  samestream demo --payments 100000 --listen 8080";

pub const COMPLETIONS: &str = "\
Examples:
  samestream completions bash > ~/.local/share/bash-completion/completions/samestream
  samestream completions zsh > ~/.zfunc/_samestream
  samestream completions fish > ~/.config/fish/completions/samestream.fish";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::cli::arguments::Arguments;

    #[test]
    fn every_command_has_examples_that_parse() {
        let main = Arguments::command();
        for command in main.get_subcommands().chain([&main]) {
            let help = command.get_after_help().unwrap_or_else(|| panic!("{command} has no examples")).to_string();
            for line in help.lines().skip(1) {
                let words = line.trim().split(' ').take_while(|word| !["", ">"].contains(word));
                assert!(Arguments::try_parse_from(words).is_ok(), "{line}");
            }
        }
    }
}
