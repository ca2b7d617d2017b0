//! The parser of label selectors, beside a real server's.

use crate::cluster::Cluster;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::ListParams};
use kube_informer::{Informer, Selector};
use serde_json::json;

const KEYS: [&str; 8] = ["a", "a", "a", "n", "in", "x.io/a", "X.io/a", "a/"];
const VALUES: [&str; 10] = ["b", "c", "", "", "", "5", "07", "notin", "-1", "b_"];
const OPERATORS: [&str; 7] = ["=", "==", "!=", ">", "<", " in ", " notin "];
const NOISE: [&str; 12] = [" ", " ", "\t", "\n", "\u{b}", "\u{a0}", ",", "(", ")", "!", "=", "in"];

/// Mostly valid requirements, with a few tokens added or left out.
fn generate(rng: &mut fastrand::Rng) -> String {
    let mut tokens = Vec::new();
    for _ in 0..rng.usize(1..3) {
        let (key, operator) = (rng.choice(KEYS).unwrap(), rng.choice(OPERATORS).unwrap());
        match rng.u8(..8) {
            0 => tokens.push(key),
            1 => tokens.extend(["!", key]),
            _ if operator.contains("in") => {
                tokens.extend([key, operator, "("]);
                (0..rng.usize(1..6)).for_each(|_| tokens.extend([rng.choice(VALUES).unwrap(), ","]));
                *tokens.last_mut().unwrap() = ")";
            }
            _ => tokens.extend([key, operator, rng.choice(VALUES).unwrap()]),
        }
        tokens.push(",");
    }
    tokens.pop();
    for _ in 0..rng.usize(..3) {
        let at = rng.usize(..=tokens.len());
        match rng.u8(..4) {
            0 if at < tokens.len() => _ = tokens.remove(at),
            _ => tokens.insert(at, rng.choice(NOISE).unwrap()),
        }
    }
    tokens.concat()
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn generated_selectors_are_refused_or_matched_as_the_server_does() {
    let cluster = Cluster::new().await;
    let api = Api::<ConfigMap>::namespaced(cluster.client(), "default");
    let labels =
        [json!({}), json!({"a": ""}), json!({"a": "b", "n": "6"}), json!({"a": "5", "in": "notin", "x.io/a": "c"})];
    for (number, labels) in labels.into_iter().enumerate() {
        let map = serde_json::from_value(json!({"metadata": {"name": format!("m{number}"), "labels": labels}}));
        api.create(&Default::default(), &map.unwrap()).await.unwrap();
    }
    let informer = Informer::builder(api.clone()).spawn();
    informer.wait_for_sync().await.unwrap();

    let (mut rng, mut accepted, mut disagreements) = (fastrand::Rng::with_seed(1), 0, Vec::new());
    for text in (0..4000).map(|_| generate(&mut rng)) {
        let theirs = match api.list(&ListParams::default().labels(&text)).await {
            Ok(list) => Some(list.iter().map(ResourceExt::name_any).collect::<Vec<_>>()),
            Err(kube::Error::Api(status)) if status.code == 400 => None,
            Err(error) => panic!("{text:?}: {error}"),
        };
        let ours = text.parse::<Selector>().ok().map(|selector| {
            let matching = informer.store().list().into_iter().filter(|map| selector.matches(map));
            let mut names: Vec<_> = matching.map(|map| map.name().to_owned()).collect();
            names.sort();
            names
        });
        accepted += usize::from(theirs.is_some());
        if ours != theirs {
            disagreements.push(format!("{text:?}: {ours:?}, and on the server {theirs:?}"));
        }
    }
    assert!(disagreements.is_empty(), "{} differ:\n{}", disagreements.len(), disagreements.join("\n"));
    assert!((500..3500).contains(&accepted), "{accepted} of 4,000 are valid");
}
