// The batch reader and its test harness, at the module paths that they have in the library.

#[allow(dead_code)]
#[path = "../framework/src/kafka"]
mod kafka {
    pub mod protocol {
        pub mod batch;
    }

    #[path = "protocol/batch/tests/encoder.rs"]
    pub mod encoder;
    #[path = "protocol/batch/tests/harness.rs"]
    pub mod harness;
}
#[allow(dead_code)]
#[path = "../framework/src/settings"]
mod settings {
    pub mod budget;
}
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../framework/src/vocabulary"]
mod vocabulary {
    pub mod chunk;
    pub mod display;
    pub mod partition;
    pub mod varint;
}

use kafka::encoder::{Compression, TestBatch};
use settings::budget::Load;
