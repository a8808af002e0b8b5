pub mod compute;

pub mod plugins {
    pub mod calls;
    pub mod markdown;
}
