//! The result of a command, which becomes its exit code.

/// What a command that ran to its end has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Fine,
    /// Something that needs attention, such as drift or a waiting pod.
    Finding,
}

impl Verdict {
    pub(crate) fn finding_if(found: bool) -> Self {
        if found { Self::Finding } else { Self::Fine }
    }
}
