//! Reads and writes that bypass HTTP: they are synchronous, unlogged and free of faults.

use kube_client::{Error, Resource, Result, core::ApiResource};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    entry::key,
    server::ApiServer,
    state::{Id, State},
    status::{Failure, Outcome},
    write::{Part, check_shape, key_of, set},
};

fn resource_of<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

fn to_json(object: &impl Serialize) -> Result<Value> {
    serde_json::to_value(object).map_err(Error::SerdeError)
}

/// Direct access for tests. A write goes to the namespace that the object names, includes the status, and returns
/// the server's resourceVersion afterwards. Refusals are [`Error::Api`], with the code that HTTP would give.
impl ApiServer {
    fn change<T>(&self, resource: &ApiResource, change: impl FnOnce(&mut State, &Id) -> Outcome<T>) -> Result<u64> {
        let mut state = self.state();
        let id = state.declared(resource);
        if state.collections[&id].removed {
            return Err(Failure::new(404, "NotFound", format!("{id} has been removed")).to_error());
        }
        change(&mut state, &id).map_err(|failure| failure.to_error())?;
        Ok(state.version)
    }

    /// Creates an object, and gives it a UID and a creation time unless it has them.
    ///
    /// # Errors
    /// If it exists or has no name.
    pub fn create<K: Resource<DynamicType = ()> + Serialize>(&self, object: &K) -> Result<u64> {
        self.create_json(&resource_of::<K>(), to_json(object)?)
    }

    /// Replaces an object. An update that changes nothing is not a write.
    ///
    /// # Errors
    /// If it does not exist, or names a UID or resourceVersion other than the stored one.
    pub fn update<K: Resource<DynamicType = ()> + Serialize>(&self, object: &K) -> Result<u64> {
        self.update_json(&resource_of::<K>(), to_json(object)?)
    }

    /// Creates or replaces an object, whatever resourceVersion it names.
    ///
    /// # Errors
    /// If it has no name, or names a UID other than the stored one.
    pub fn apply<K: Resource<DynamicType = ()> + Serialize>(&self, object: &K) -> Result<u64> {
        self.apply_json(&resource_of::<K>(), to_json(object)?)
    }

    /// Deletes an object, or sets its `deletionTimestamp` if it has finalizers.
    ///
    /// # Errors
    /// If it does not exist.
    pub fn delete<K: Resource<DynamicType = ()>>(&self, namespace: Option<&str>, name: &str) -> Result<u64> {
        self.change(&resource_of::<K>(), |state, id| state.delete(id, state.find(id, namespace.unwrap_or(""), name)?))
    }

    /// The stored object, if there is one.
    ///
    /// # Errors
    /// If it does not decode as `K`.
    pub fn get<K>(&self, namespace: Option<&str>, name: &str) -> Result<Option<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let json = self.get_raw(&resource_of::<K>(), namespace, name);
        json.map(|json| serde_json::from_slice(&json).map_err(Error::SerdeError)).transpose()
    }

    /// The stored objects of every namespace, in the order of a list.
    ///
    /// # Errors
    /// If one does not decode as `K`.
    pub fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Result<Vec<K>> {
        let objects = self.list_raw(&resource_of::<K>());
        objects.iter().map(|json| serde_json::from_slice(json).map_err(Error::SerdeError)).collect()
    }

    /// [`Self::create`] for any resource. `kind` and `apiVersion` are filled in.
    ///
    /// # Errors
    /// As for [`Self::create`].
    pub fn create_json(&self, resource: &ApiResource, object: Value) -> Result<u64> {
        self.change(resource, |state, id| state.create(id, object))
    }

    /// [`Self::update`] for any resource.
    ///
    /// # Errors
    /// As for [`Self::update`].
    pub fn update_json(&self, resource: &ApiResource, object: Value) -> Result<u64> {
        self.change(resource, |state, id| state.update(id, object, Part::All))
    }

    /// [`Self::apply`] for any resource.
    ///
    /// # Errors
    /// As for [`Self::apply`].
    pub fn apply_json(&self, resource: &ApiResource, mut object: Value) -> Result<u64> {
        self.change(resource, |state, id| {
            check_shape(&object)?;
            set(&mut object["metadata"], "resourceVersion", Value::Null);
            let exists = state.collections[id].objects.contains_key(&key_of(&object));
            if exists { state.update(id, object, Part::All) } else { state.create(id, object) }
        })
    }

    /// Creates or replaces an object with these very bytes; only `metadata.resourceVersion` is set.
    ///
    /// Nothing is validated or filled in, so the bytes may hold invalid UTF-8, duplicate keys or any depth. This is
    /// also the fastest write.
    ///
    /// # Errors
    /// If no `metadata.name` can be found in them.
    pub fn put_raw(&self, resource: &ApiResource, json: impl AsRef<[u8]>) -> Result<u64> {
        self.change(resource, |state, id| state.put(id, json.as_ref()))
    }

    /// Deletes an object at once, whatever its finalizers.
    ///
    /// # Errors
    /// If it does not exist.
    pub fn delete_raw(&self, resource: &ApiResource, namespace: Option<&str>, name: &str) -> Result<u64> {
        let namespace = namespace.unwrap_or("");
        self.change(resource, |state, id| {
            state.find(id, namespace, name).map(|_| state.remove(id, &key(namespace, name)))
        })
    }

    /// The stored JSON of an object, as a watch would send it.
    pub fn get_raw(&self, resource: &ApiResource, namespace: Option<&str>, name: &str) -> Option<Vec<u8>> {
        let mut state = self.state();
        let id = state.declared(resource);
        state.find(&id, namespace.unwrap_or(""), name).ok().map(|entry| entry.json.to_vec())
    }

    /// The stored JSON of every object of a resource, as a watch would send it, in the order of a list.
    pub fn list_raw(&self, resource: &ApiResource) -> Vec<Vec<u8>> {
        let mut state = self.state();
        let id = state.declared(resource);
        state.collections[&id].objects.values().map(|entry| entry.json.to_vec()).collect()
    }
}
