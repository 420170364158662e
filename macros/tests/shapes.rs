//! The shapes of function that the macros accept. What the handlers then do is tested with a pool.

#![deny(warnings, missing_docs)]

use std::sync::Arc;

use highmark::{
    Batch, BatchHandler, BoxError, Bytes, Codec, Failure, Handler, Record, batch_handler, handler,
};

/// Its functions are public, so `missing_docs` shows that their documentation is kept.
pub mod public {
    use super::*;

    /// Documented.
    #[handler(text)]
    pub async fn plain(_: Record<String>) -> Result<(), Failure> {
        Ok(())
    }

    /// Documented.
    pub struct Service<T>(pub T);

    impl<T: AsRef<str>> Service<T> {
        /// Documented.
        #[handler(json, name = "first")]
        pub async fn method(&self, number: Record<u32>, limit: &u32) -> Result<(), Failure> {
            assert!(self.0.as_ref().len() as u32 + *number < *limit);
            Ok(())
        }

        /// Documented.
        #[batch_handler(raw, size = 5, max_bytes = 1_000, one_per_key, split = false)]
        pub async fn shared(self: &Arc<Self>, _: Batch<Bytes>) -> std::io::Result<()> {
            Ok(())
        }
    }
}

fn decode<H: Handler>(handler: &H, value: &[u8]) -> H::Value {
    handler.codec().decode(value).unwrap()
}

#[test]
fn a_handler_is_named_after_its_function_unless_it_is_given_a_name() {
    #[handler(text)]
    async fn r#match(_: Record<String>) -> Result<(), Failure> {
        Ok(())
    }

    assert_eq!(public::plain().name(), "plain");
    assert_eq!(r#match().name(), "match");
    assert_eq!(public::Service("").method(1).name(), "first");
    assert_eq!(Arc::new(public::Service("")).shared().name(), "shared");
}

#[test]
fn state_is_given_as_anything_that_borrows_as_the_argument() {
    trait Store: Send + Sync {}
    impl Store for u8 {}

    #[handler(text)]
    async fn many(
        _: Record<String>,
        _: &str,
        &(_, _): &(u8, u8),
        _store: &dyn Store,
        _shared: &Arc<u8>,
    ) -> Result<(), Failure> {
        Ok(())
    }

    let (boxed, shared): (Box<dyn Store>, Arc<dyn Store>) = (Box::new(1), Arc::new(1));
    let owning = many(String::new(), (1, 2), boxed, Arc::new(1));
    let sharing = many("static", Arc::new((1, 2)), shared, Arc::new(1));
    assert_eq!(owning.name(), sharing.name());
}

#[test]
fn the_chosen_codec_decodes_and_a_custom_one_can_be_made_from_the_state() {
    fn scaled(factor: usize) -> impl Codec<usize> {
        move |bytes: &[u8]| Ok::<_, BoxError>(bytes.len() * factor)
    }

    #[handler(codec = scaled(*_factor.borrow()))]
    async fn custom(_: Record<usize>, _factor: &usize) -> Result<(), Failure> {
        Ok(())
    }

    #[handler(text)]
    async fn optional(_: Record<Option<String>>) -> Result<(), Failure> {
        Ok(())
    }

    assert_eq!(decode(&public::plain(), b"12"), "12");
    assert_eq!(decode(&public::Service("").method(1), b"12"), 12);
    assert_eq!(decode(&custom(10), b"12"), 20);
    assert_eq!(optional().codec().tombstone().unwrap(), None);
}

#[test]
fn the_users_names_and_the_expansions_do_not_meet() {
    type Result<T> = std::result::Result<T, Failure>;
    struct Made;
    struct T;

    #[handler(text)]
    async fn make(input: Record<String>, make: &Made, state: &T, call: &u8) -> Result<()> {
        let (Made, T, _, _) = (make, state, input, call);
        Ok(())
    }

    macro_rules! declare {
        ($name:ident, $input:ty, $timeout:expr) => {
            #[handler(text, timeout = $timeout)]
            async fn $name(_: $input) -> Result<()> {
                Ok(())
            }
        };
    }
    declare!(declared, Record<String>, "1m 30s");

    assert_eq!(make(Made, T, 1).name(), "make");
    assert_eq!(declared().name(), "declared");
}

#[batch_handler(text, one_per_key)]
async fn default_batching(_: Batch<String>) -> Result<(), Failure> {
    Ok(())
}

#[test]
fn the_default_size_and_wait_are_those_of_the_library() {
    let expected =
        highmark::TopicOptions::new().batching(highmark::Batching::default().one_per_key());
    assert_eq!(
        format!("{:?}", default_batching().options()),
        format!("{expected:?}")
    );
}
