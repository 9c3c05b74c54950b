//! What a caller may do.

/// One thing that a route needs its caller to be allowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Permission<'a> {
    Submit(&'a str),
    Consume(&'a str),
    StoreRead(&'a str),
    StoreWrite(&'a str),
    Admin,
}
