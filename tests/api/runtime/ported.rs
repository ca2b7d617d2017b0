//! The same programs, with only the import changed, see the same things.
#![allow(clippy::duplicate_mod)]

#[path = "."]
mod theirs {
    use kube::runtime;
    pub mod operator;
    pub mod programs;
}

#[path = "."]
mod ours {
    use kube_informer::runtime;
    pub mod operator;
    pub mod programs;
}

macro_rules! same {
    ($($test:ident: $program:ident sees $count:literal things;)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $test() {
            let seen = ours::programs::$program().await;
            assert_eq!(seen, theirs::programs::$program().await);
            assert_eq!(seen.len(), $count);
        }
    )*};
}

same! {
    a_reflector_behind_a_reader_is_the_same: reflector_behind_a_reader sees 4 things;
    a_hand_fed_writer_is_the_same: hand_fed_writer sees 14 things;
    a_dynamic_reflector_is_the_same: dynamic_reflector sees 16 things;
    shared_streams_are_the_same: shared_streams sees 8 things;
    a_bare_applier_is_the_same: bare_applier sees 4 things;
}

#[tokio::test(start_paused = true)]
async fn an_operator_is_the_same() {
    assert_eq!(theirs::operator::run(crate::seeded::server().client()).await, theirs::operator::EXPECTED);
    assert_eq!(ours::operator::run(crate::seeded::server().client()).await, ours::operator::EXPECTED);
}
