//! What can go wrong in setting up or changing a fabric.

/// Why a fabric could not be set up or changed. Names are quoted with control characters escaped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A program or a library is not installed.
    #[error(
        "{0} was not found; run `cargo xtask build` in a checkout, and set MLX4SIM_TOOLS to its target/tools"
    )]
    MissingTool(&'static str),
    /// The topology file is malformed.
    #[error(transparent)]
    Topology(#[from] ib_topology::Error),
    /// No node has that name or description.
    #[error("the fabric has no such node")]
    NoSuchNode,
    /// Several nodes have that description.
    #[error("{count} nodes have that description; use a name, such as {example:?}")]
    Ambiguous {
        /// How many.
        count: usize,
        /// The name of the first.
        example: String,
    },
    /// A card was to stand for a switch or a router.
    #[error("it is a switch or a router, and an adapter can only stand for a host")]
    NotAHost,
    /// The node already has a card or a [`Host`](crate::Host).
    #[error("another adapter stands for that node already")]
    Taken,
    /// A command is malformed, or cannot be carried out.
    #[error("{command:?}: {cause}")]
    Command {
        /// As it was given.
        command: String,
        /// What is wrong.
        cause: String,
    },
}
