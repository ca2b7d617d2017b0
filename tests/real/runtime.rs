//! One operator on a real server, against both runtimes.
#![allow(clippy::duplicate_mod)]

use crate::cluster::Cluster;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config};

#[path = "../api/runtime"]
mod theirs {
    use kube::runtime;
    pub mod operator;
}

#[path = "../api/runtime"]
mod ours {
    use kube_informer::runtime;
    pub mod operator;
}

async fn client_in(cluster: &Cluster, name: &str) -> Client {
    let mut namespace = Namespace::default();
    namespace.metadata.name = Some(name.into());
    Api::all(cluster.client()).create(&Default::default(), &namespace).await.unwrap();
    let mut config: Config = cluster.config();
    config.default_namespace = name.into();
    config.try_into().unwrap()
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn an_operator_is_the_same_on_a_real_server() {
    let cluster = Cluster::new().await;
    assert_eq!(theirs::operator::run(client_in(&cluster, "theirs").await).await, theirs::operator::EXPECTED);
    assert_eq!(ours::operator::run(client_in(&cluster, "ours").await).await, ours::operator::EXPECTED);
}
