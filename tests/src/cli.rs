//! What the command lines of `kafka` and `worker` share.

use std::process::ExitCode;

/// Splits the `KEY=VALUE` of a `-X` flag.
pub fn property(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// Prints an error with its causes on one line, and gives 1 for it.
pub fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
