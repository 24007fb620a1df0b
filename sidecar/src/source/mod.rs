//! Where policies come from: a file, or the operator. A bad update leaves the last good one in force.

mod feed;
mod file;
mod operator;

pub use self::feed::Feed;
pub use self::file::PolicyFile;
pub use self::operator::Operator;
