//! A host that runs a KMDF driver image in a Linux process.
