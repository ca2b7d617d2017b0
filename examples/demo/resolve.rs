//! Finds a resource by any name that kubectl takes.

use crate::{Result, cluster::explain};
use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::{
    Client,
    api::{ApiResource, GroupVersionKind},
};

pub struct Found {
    pub resource: ApiResource,
    pub is_namespaced: bool,
}

/// Takes `NAME`, `NAME.GROUP` or `NAME.VERSION.GROUP`, where the name is a plural, a singular, a kind or a short name
/// in any case, and the group may be cut short. The core group comes first, then the server's order.
pub async fn resolve(client: &Client, written: &str) -> Result<Found> {
    if written.contains(['/', ',']) {
        return Err(format!("{written:?} is not one resource type; write it like pods or deployments.apps").into());
    }
    let lowercase = written.to_lowercase();
    let (name, qualifier) = lowercase.split_once('.').unwrap_or((&lowercase, ""));

    let mut versions = vec![(String::new(), "v1".to_owned())];
    for group in client.list_api_groups().await.map_err(|error| explain("discovery failed", &error))?.groups {
        let all = group.preferred_version.into_iter().chain(group.versions);
        for version in all.map(|version| (group.name.clone(), version.version)) {
            if !versions.contains(&version) {
                versions.push(version);
            }
        }
    }
    versions.retain(|(group, version)| group.starts_with(qualifier) || format!("{version}.{group}") == qualifier);
    versions.sort_by_key(|(group, _)| !qualifier.is_empty() && group != qualifier);

    // A broken aggregated API must not hide the others.
    let answers = join_all(versions.iter().map(async |(group, version)| match group.as_str() {
        "" => client.list_core_api_resources(version).await,
        _ => client.list_api_group_resources(&format!("{group}/{version}")).await,
    }));
    let answers = answers.await;
    let served = || {
        let lists =
            versions.iter().zip(&answers).filter_map(|(version, answer)| Some((version, answer.as_ref().ok()?)));
        lists
            .flat_map(|(version, list)| list.resources.iter().map(move |resource| (version, resource)))
            .filter(|(_, resource)| !resource.name.contains('/'))
    };
    let is_named = |resource: &APIResource| {
        !name.is_empty()
            && [&resource.name, &resource.singular_name, &resource.kind.to_lowercase()].contains(&&name.to_owned())
    };
    let found = served()
        .find(|(_, resource)| is_named(resource))
        .or_else(|| served().find(|(_, resource)| resource.short_names.iter().flatten().any(|short| short == name)));
    let Some(((group, version), resource)) = found else {
        let unknown = format!("the cluster has no resource type {written:?}; `kubectl api-resources` lists them");
        return Err(match answers.iter().find_map(|answer| answer.as_ref().err()) {
            Some(error) => explain(&format!("{unknown}. Part of discovery failed"), error),
            None => unknown.into(),
        });
    };
    if !["list", "watch"].iter().all(|needed| resource.verbs.iter().any(|verb| verb == needed)) {
        return Err(format!("{} cannot be watched; its verbs are: {}", resource.name, resource.verbs.join(", ")).into());
    }
    let kind = GroupVersionKind::gvk(group, version, &resource.kind);
    Ok(Found { resource: ApiResource::from_gvk_with_plural(&kind, &resource.name), is_namespaced: resource.namespaced })
}
