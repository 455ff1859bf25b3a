//! The lines that every explanation has.

use std::fmt::{self, Display, Formatter};

use crate::answers::Resize;
use crate::output::{HEADING, printable};

pub(super) fn write_headline(f: &mut Formatter<'_>, pod: &str, state: impl Display, reason: &str) -> fmt::Result {
    writeln!(f, "{HEADING}{}{HEADING:#}: {}", printable(format_args!("{pod} is {state}")), printable(reason))
}

pub(super) fn write_resize(f: &mut Formatter<'_>, resize: Option<&Resize>) -> fmt::Result {
    resize.map_or(Ok(()), |resize| writeln!(f, "A resize is {}", printable(resize)))
}

pub(super) fn write_details(f: &mut Formatter<'_>, details: &[String]) -> fmt::Result {
    if !details.is_empty() {
        writeln!(f)?;
    }
    details.iter().try_for_each(|line| writeln!(f, "- {}", printable(line)))
}
