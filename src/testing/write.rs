//! The rules of create, update, patch and delete.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    encode,
    entry::{Entry, key},
    request::Call,
    state::{Id, State},
    status::{Failure, Outcome},
};

/// The part of an object that an update may change.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    All,
    AllButStatus,
    Status,
}

fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or("")
}

pub(super) fn key_of(object: &Value) -> String {
    key(meta(object, "namespace"), meta(object, "name"))
}

/// Sets a member of an object, or removes it if `value` is null.
pub(super) fn set(object: &mut Value, name: &str, value: Value) {
    if let Some(members) = object.as_object_mut() {
        if value.is_null() {
            members.remove(name)
        } else {
            members.insert(name.to_owned(), value)
        };
    }
}

pub(super) fn check_shape(object: &Value) -> Outcome<()> {
    if object["metadata"].is_object() { Ok(()) } else { Err(Failure::bad_request("the object has no metadata").into()) }
}

fn parse(json: &[u8]) -> Outcome<Value> {
    let unreadable = |e: serde_json::Error| format!("cannot read the object as JSON at column {}", e.column());
    Ok(serde_json::from_slice(json).map_err(|error| Failure::bad_request(unreadable(error)))?)
}

fn conflict(plural: &str, name: &str, why: &str) -> Box<Failure> {
    Failure::new(409, "Conflict", format!("Operation cannot be fulfilled on {plural} {name:?}: {why}")).into()
}

impl State {
    fn now(&self) -> Value {
        encode::timestamp(encode::EPOCH + self.started.elapsed().as_secs()).into()
    }

    pub fn find(&self, id: &Id, namespace: &str, name: &str) -> Outcome<Arc<Entry>> {
        let collection = &self.collections[id];
        let entry = collection.objects.get(&key(namespace, name));
        Ok(entry.ok_or_else(|| Failure::not_found(&collection.plural, name))?.clone())
    }

    fn store(&mut self, id: &Id, object: &Value) -> Outcome<Arc<Entry>> {
        self.put(id, &encode::object(object, self.collections[id].built_in))
    }

    fn set_type(&self, id: &Id, object: &mut Value) {
        set(object, "kind", json!(self.collections[id].kind));
        set(object, "apiVersion", json!(self.collections[id].api_version));
    }

    /// Fills in what the object lacks of a name, UID, creation time and generation.
    pub fn create(&mut self, id: &Id, mut object: Value) -> Outcome<Arc<Entry>> {
        check_shape(&object)?;
        if meta(&object, "name").is_empty() && !meta(&object, "generateName").is_empty() {
            let name = meta(&object, "generateName").to_owned() + &encode::suffix(&mut self.rng, 5);
            object["metadata"]["name"] = name.into();
        }
        let collection = &self.collections[id];
        if collection.objects.contains_key(&key_of(&object)) {
            let message = format!("{} {:?} already exists", collection.plural, meta(&object, "name"));
            return Err(Failure::new(409, "AlreadyExists", message).into());
        }
        let generation = if collection.api_version == "v1" { Value::Null } else { json!(1) };
        let uid = encode::uuid(&mut self.rng).into();
        for (field, value) in [("uid", uid), ("creationTimestamp", self.now()), ("generation", generation)] {
            if object["metadata"].get(field).is_none_or(Value::is_null) {
                set(&mut object["metadata"], field, value);
            }
        }
        object["metadata"]["resourceVersion"] = "".into();
        self.set_type(id, &mut object);
        self.store(id, &object)
    }

    pub fn update(&mut self, id: &Id, mut new: Value, part: Part) -> Outcome<Arc<Entry>> {
        check_shape(&new)?;
        let entry = self.find(id, meta(&new, "namespace"), meta(&new, "name"))?;
        self.check_preconditions(id, &entry, &new["metadata"])?;
        let old = parse(&entry.json)?;
        check_shape(&old)?;
        match part {
            Part::All => {}
            Part::AllButStatus => set(&mut new, "status", old["status"].clone()),
            Part::Status => {
                let status = new["status"].take();
                new = old.clone();
                set(&mut new, "status", status);
            }
        }
        self.set_type(id, &mut new);
        let owned = "uid resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds";
        for field in owned.split(' ') {
            set(&mut new["metadata"], field, old["metadata"][field].clone());
        }
        if new["metadata"]["finalizers"].as_array().is_none_or(Vec::is_empty) {
            set(&mut new["metadata"], "finalizers", Value::Null);
            if !meta(&old, "deletionTimestamp").is_empty() {
                self.remove(id, &key_of(&new));
                return Entry::new(&encode::object(&new, self.collections[id].built_in), entry.version).map(Arc::new);
            }
        }
        if new == old {
            return Ok(entry);
        }
        let fields = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
        if fields.filter(|field| *field != "metadata" && *field != "status").any(|field| old[field] != new[field]) {
            next_generation(&mut new);
        }
        self.store(id, &new)
    }

    fn check_preconditions(&self, id: &Id, entry: &Entry, wanted: &Value) -> Outcome<()> {
        let differs = |field: &str, actual: &str| wanted[field].as_str().is_some_and(|v| !v.is_empty() && v != actual);
        let why = if differs("uid", &entry.uid) {
            "the UID in the precondition does not match the UID in the object"
        } else if differs("resourceVersion", &entry.version.to_string()) {
            "the object has been modified; please apply your changes to the latest version and try again"
        } else {
            return Ok(());
        };
        Err(conflict(&self.collections[id].plural, &entry.name, why))
    }

    /// An object with finalizers is only marked.
    pub fn delete(&mut self, id: &Id, entry: Arc<Entry>) -> Outcome<Arc<Entry>> {
        if !entry.has_finalizers {
            self.remove(id, &key(&entry.namespace, &entry.name));
            return Ok(entry);
        }
        let mut object = parse(&entry.json)?;
        check_shape(&object)?;
        if !meta(&object, "deletionTimestamp").is_empty() {
            return Ok(entry);
        }
        object["metadata"]["deletionTimestamp"] = self.now();
        object["metadata"]["deletionGracePeriodSeconds"] = 0.into();
        next_generation(&mut object);
        self.store(id, &object)
    }

    /// Carries out a request on one object, and gives the HTTP status and the result.
    pub fn write(&mut self, id: &Id, call: &Call, body: &[u8]) -> Outcome<(u16, Arc<Entry>)> {
        let route = &call.route;
        let part = if route.subresource == "status" { Part::Status } else { Part::AllButStatus };
        let sent = if body.is_empty() { Value::Null } else { parse(body)? };
        if call.param("dryRun").is_some() || sent["dryRun"].as_array().is_some_and(|modes| !modes.is_empty()) {
            return Err(Failure::bad_request("the test server does not support dryRun").into());
        }
        let media = call.request.header("content-type").unwrap_or("");
        let found = self.find(id, &route.namespace, &route.name);
        match call.request.method.as_str() {
            "POST" if route.name.is_empty() => self.create_sent(id, placed(sent, call)?),
            "PATCH" if media.contains("apply-patch") && part != Part::Status && found.is_err() => {
                self.create_sent(id, placed(sent, call)?)
            }
            "PUT" => Ok((200, self.update(id, placed(sent, call)?, part)?)),
            "PATCH" => {
                let mut object = parse(&found?.json)?;
                if media.contains("json-patch") {
                    apply_json_patch(&mut object, sent)?;
                } else {
                    json_patch::merge(&mut object, &sent);
                }
                Ok((200, self.update(id, placed(object, call)?, part)?))
            }
            "DELETE" => {
                let entry = found?;
                self.check_preconditions(id, &entry, &sent["preconditions"])?;
                Ok((200, self.delete(id, entry)?))
            }
            _ => Err(Failure::new(405, "MethodNotAllowed", "the server does not allow this method here").into()),
        }
    }

    fn create_sent(&mut self, id: &Id, mut object: Value) -> Outcome<(u16, Arc<Entry>)> {
        if let Some(kind) = object["kind"].as_str() {
            self.collection(id).kind = kind.to_owned();
        }
        // A kubelet registers its Node with a status. Other kinds get theirs through the subresource.
        if &**id != "v1/nodes" {
            set(&mut object, "status", Value::Null);
        }
        for field in ["uid", "creationTimestamp", "deletionTimestamp", "generation"] {
            set(&mut object["metadata"], field, Value::Null);
        }
        Ok((201, self.create(id, object)?))
    }
}

/// Gives an object the name and namespace in the request's path, which it must not contradict.
fn placed(mut object: Value, call: &Call) -> Outcome<Value> {
    if object["metadata"].is_null() {
        set(&mut object, "metadata", json!({}));
    }
    check_shape(&object)?;
    for (field, wanted) in [("name", &call.route.name), ("namespace", &call.route.namespace)] {
        if wanted.is_empty() {
            continue;
        }
        if !["", wanted].contains(&meta(&object, field)) {
            return Err(Failure::bad_request(format!("the {field} of the object does not match the URL")).into());
        }
        object["metadata"][field] = json!(wanted);
    }
    if call.route.namespace.is_empty() {
        set(&mut object["metadata"], "namespace", Value::Null);
    }
    Ok(object)
}

fn next_generation(object: &mut Value) {
    if let Some(generation) = object["metadata"]["generation"].as_i64() {
        object["metadata"]["generation"] = generation.saturating_add(1).into();
    }
}

fn apply_json_patch(object: &mut Value, patch: Value) -> Outcome<()> {
    let patch: json_patch::Patch =
        serde_json::from_value(patch).map_err(|_| Failure::bad_request("malformed JSON patch"))?;
    for operation in patch.0 {
        // Unlike RFC 6902, Kubernetes takes an absent member for null. kube's `finalizer` relies on that.
        if let json_patch::PatchOperation::Test(test) = &operation
            && test.value.is_null()
            && object.pointer(test.path.as_str()).is_none()
            && test.path.parent().and_then(|parent| object.pointer(parent.as_str())).is_some_and(Value::is_object)
        {
            continue;
        }
        json_patch::patch(object, &[operation])
            .map_err(|error| Failure::new(422, "Invalid", error.kind.to_string()))?;
    }
    Ok(())
}
