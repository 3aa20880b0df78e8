//! Finds out who is calling. Agents, hosts and the command line send a token, and people sign in to the web pages.

mod callers;
mod passkeys;
mod sealer;
mod sign_in;

pub use self::callers::{Callers, Protocol};
pub use self::passkeys::{PasskeyCeremony, Passkeys};
pub use self::sealer::Sealer;
pub use self::sign_in::{OidcReturn, SignIn};
