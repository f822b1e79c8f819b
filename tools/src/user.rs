//! `stave user`. A password is never an argument, which `ps` and a shell's history would show.

use std::io::{self, IsTerminal, Read};
use std::num::NonZeroU32;

use console::Term;
use serde_json::json;
use stave_client::Error;
use stave_client::admin::{Credential, User};
use stave_protocol::scram::Hash;

use crate::remote::Remote;
use crate::table::{list, printable, row, table};

const PASSWORD_MAX_BYTES: usize = 4096;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave user set alice --command-config admin.properties
  stave user list --bootstrap-server broker-1:9093 --command-config admin.properties")]
pub(crate) struct Arguments {
    #[command(flatten)]
    remote: Remote,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the stored users, with their mechanisms
    #[command(after_help = "Examples:
  stave user list
  stave user list --json")]
    List,
    /// Make a user or change its password, which comes from a prompt or from standard input
    #[command(after_help = "Examples:
  stave user set alice
  stave user set alice --mechanism SCRAM-SHA-512 --iterations 8192 < password.txt")]
    Set {
        #[command(flatten)]
        whose: Whose,
        /// How often the password is hashed, from 4096 to 16384
        #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(4096..=16384))]
        iterations: u32,
    },
    /// Delete a user's passwords; its open connections stay open
    #[command(after_help = "Examples:
  stave user delete alice
  stave user delete alice --mechanism SCRAM-SHA-256 --if-exists")]
    Delete {
        #[command(flatten)]
        whose: Whose,
        /// Succeed even if there is no such user
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(clap::Args)]
struct Whose {
    /// The user's name, without "User:"
    #[arg(value_name = "USER", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
    /// Only for SCRAM-SHA-256, or only for SCRAM-SHA-512 [default: both]
    #[arg(long)]
    mechanism: Option<Hash>,
}

pub(crate) fn run(Arguments { remote, command }: Arguments) -> Result<(), Error> {
    let mut admin = remote.connect()?;
    match command {
        Command::List => {
            let users = admin.users()?;
            remote.show(&json!({ "users": users }), || match users.is_empty() {
                true => "There are no stored users.".into(),
                false => table(&["USER", "MECHANISM", "ITERATIONS"], users.iter().flat_map(rows)),
            });
        }
        Command::Set { whose: Whose { name, mechanism }, iterations } => {
            let iterations = NonZeroU32::new(iterations).expect("its range starts above zero");
            let user = admin.set_user(&name, &password()?, mechanism, iterations)?;
            let mechanisms = list(user.credentials.iter().map(|one| one.mechanism));
            remote.show(&user, || {
                format!("Set the password of {} for {mechanisms}.", printable(&name))
            });
        }
        Command::Delete { whose: Whose { name, mechanism }, if_exists } => {
            let deleted = admin.delete_user(&name, mechanism)?;
            let what = match mechanism {
                Some(mechanism) => format!("{mechanism} password of {}", printable(&name)),
                None => format!("user {}", printable(&name)),
            };
            if !deleted && !if_exists {
                let fix = "see the users with `stave user list`, or add --if-exists";
                return Err(Error::with_fix(format_args!("there is no stored {what}"), fix));
            }
            remote.show(&json!({ "name": name, "deleted": deleted }), || match deleted {
                true => format!("Deleted the {what}."),
                false => format!("There is no stored {what}."),
            });
        }
    }
    Ok(())
}

fn rows(User { name, credentials, .. }: &User) -> impl Iterator<Item = Vec<String>> {
    let row = move |Credential { mechanism, iterations, .. }: &_| row![name, mechanism, iterations];
    credentials.iter().map(row)
}

fn password() -> Result<String, Error> {
    let read = if io::stdin().is_terminal() { prompted() } else { piped() };
    let checked = read.and_then(|password| match password.len() {
        1..=PASSWORD_MAX_BYTES if !password.contains(['\n', '\r']) => Ok(password),
        _ => {
            Err(io::Error::other(format!("it is not one line of 1 to {PASSWORD_MAX_BYTES} bytes")))
        }
    });
    checked.map_err(|error| {
        let fix =
            "type it at the prompt of a terminal, or give it as the only line of standard input";
        Error::with_fix(format_args!("cannot read the password: {error}"), fix)
    })
}

fn prompted() -> io::Result<String> {
    let terminal = Term::stderr();
    if !terminal.is_term() {
        return Err(io::Error::other("standard error is not a terminal, so there is no prompt"));
    }
    let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
    let password = ask("Password: ")?;
    if ask("Once more: ")? != password {
        return Err(io::Error::other("the two differ"));
    }
    Ok(password)
}

fn piped() -> io::Result<String> {
    // Enough to tell that a byte order mark, the longest password and its line's end are not all.
    let text = io::read_to_string(io::stdin().take(PASSWORD_MAX_BYTES as u64 + 6))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n'));
    Ok(line.unwrap_or(text).to_owned())
}
