//! `hanki serve`, from outside. `suite` holds what every back end has to pass, and the rest is for SQLite.

mod alone;
mod commands;
mod harness;
mod load;
mod suite;

/// Where a server keeps its data. The same harness runs with another in this one's place.
mod back_end {
    pub struct BackEnd;

    impl BackEnd {
        /// One that is empty.
        pub fn new() -> BackEnd {
            BackEnd
        }

        /// What `hanki serve` needs to use it.
        pub fn flags(&self) -> Vec<String> {
            Vec::new()
        }
    }
}
