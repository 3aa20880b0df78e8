//! Speaks HTTP/1.1 with a sandboxed program.
//!
//! The proxy must explain and record every request that it refuses, which hyper's server does not allow. hyper answers
//! some malformed requests itself with an empty 400, and silently repairs others, such as one with both
//! `Content-Length` and `Transfer-Encoding`. So `httparse` reads the syntax here, and this module decides the framing.
//! No byte of framing is passed on, because each request is written anew for the next server.

mod connection;
mod head;
mod parser;
mod reader;
mod response;

pub(crate) use connection::{ConnectionEnd, ProgramConnection};
pub use head::{BodyFraming, RequestFault, RequestHead, RequestLine};
pub use parser::{BodyPiece, RequestParser};
pub(crate) use response::ProgramResponse;
