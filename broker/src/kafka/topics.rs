//! Creating, growing, configuring and deleting topics.

use std::{collections::BTreeMap, fmt::Display};

use cauce_kafka::*;
use cauce_proto::v1::{self, AlterTopicRequest, DescribeTopicRequest, Topic, TopicSettings};

use super::{
    client::{Client, by_id},
    configs::{self, Changes},
    distinct, each,
    fault::{Fault, Outcome},
};
use crate::controller::{PARTITIONS_DEFAULT, REPLICAS_DEFAULT};

impl Client {
    pub async fn create_topics(&self, _: &Header, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let create = |(new, is_unique): (NewTopic, Outcome<()>)| async move {
            let name = new.name.clone();
            match async {
                is_unique?;
                self.create(new, request.validate_only).await
            }
            .await
            {
                Ok(topic) => {
                    let show = |Config { name, value, is_read_only, source, .. }| CreatedConfig {
                        name,
                        value,
                        is_read_only,
                        source,
                        is_sensitive: false,
                    };
                    CreatedTopic {
                        name,
                        id: if request.validate_only { Uuid::default() } else { self.uuid(topic.id) },
                        partitions: topic.partitions as i32,
                        replicas: topic.replicas as i16,
                        configs: Some(configs::of_topic(&topic).into_iter().map(show).collect()),
                        ..Default::default()
                    }
                }
                Err(Fault { code, message }) => CreatedTopic { name, error: code, message, ..Default::default() },
            }
        };
        CreateTopicsResponse { throttle_ms: 0, topics: each(once(request.topics, |it| it.name.clone()), create).await }
    }

    pub async fn delete_topics(&self, _: &Header, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        let named = request.names.into_iter().map(|name| DoomedTopic { name: Some(name), id: Uuid::default() });
        let doomed = once(named.chain(request.topics).collect(), |it| (it.id, it.name.clone()));
        let delete = |(topic, is_unique): (DoomedTopic, Outcome<()>)| async move {
            let Fault { code, message } = Fault::of(
                async {
                    is_unique?;
                    self.delete(&topic).await
                }
                .await,
            );
            DeletedTopic { name: topic.name, id: topic.id, error: code, message }
        };
        DeleteTopicsResponse { throttle_ms: 0, topics: each(doomed, delete).await }
    }

    pub async fn create_partitions(&self, _: &Header, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
        let grow = |(topic, is_unique): (GrowingTopic, Outcome<()>)| async move {
            let Fault { code, message } = Fault::of(
                async {
                    is_unique?;
                    self.grow(&topic, request.validate_only).await
                }
                .await,
            );
            GrownTopic { name: topic.name, error: code, message }
        };
        CreatePartitionsResponse {
            throttle_ms: 0,
            topics: each(once(request.topics, |it| it.name.clone()), grow).await,
        }
    }

    pub async fn describe_configs(&self, _: &Header, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
        let describe = |AskedResource { kind, name, keys }| async move {
            let replicas = REPLICAS_DEFAULT.min(self.broker.catalog().cluster.brokers.len() as u32);
            let configs = match kind {
                RESOURCE_TOPIC => self.current(&name).await.map(|topic| configs::of_topic(&topic)),
                // No name asks for what has been changed for all brokers.
                RESOURCE_BROKER if name.is_empty() => Ok(Vec::new()),
                RESOURCE_BROKER if name == self.broker.id.to_string() => Ok(configs::of_broker(replicas)),
                _ => Err(invalid("only topics and the broker that is asked have configs")),
            };
            let (mut configs, Fault { code, message }) = (configs.clone().unwrap_or_default(), Fault::of(configs));
            configs.retain(|config| keys.as_ref().is_none_or(|keys| keys.is_empty() || keys.contains(&config.name)));
            for config in configs.iter_mut().filter(|_| request.wants_synonyms) {
                config.synonyms =
                    vec![Synonym { name: config.name.clone(), value: config.value.clone(), source: config.source }];
            }
            DescribedResource { error: code, message, kind, name, configs }
        };
        let resources = distinct(request.resources, |it| (it.kind, it.name.clone()));
        DescribeConfigsResponse { throttle_ms: 0, resources: each(resources, describe).await }
    }

    pub async fn alter_configs(&self, _: &Header, request: AlterConfigsRequest) -> AlterConfigsResponse {
        let set = |ConfigValue { name, value }| ConfigEdit { name, operation: ConfigEdit::SET, value };
        let edit = |AlteredResource { kind, name, configs }| EditedResource {
            kind,
            name,
            edits: configs.into_iter().map(set).collect(),
        };
        let (resources, validate_only) = (request.resources.into_iter().map(edit).collect(), request.validate_only);
        self.configure_all(EditConfigsRequest { resources, validate_only }, true).await
    }

    pub async fn edit_configs(&self, _: &Header, request: EditConfigsRequest) -> AlterConfigsResponse {
        self.configure_all(request, false).await
    }

    async fn create(&self, new: NewTopic, dry_run: bool) -> Outcome<Topic> {
        check_unplaced(!new.placements.is_empty())?;
        let count = |given: i32| (given != -1).then(|| given.try_into().unwrap_or(0));
        let (partitions, replicas) = (count(new.partitions), count(new.replicas.into()));
        let shape = Topic {
            partitions: partitions.unwrap_or(PARTITIONS_DEFAULT),
            replicas: replicas.unwrap_or(REPLICAS_DEFAULT),
            ..Topic::default()
        };
        let mut changes = Changes::new();
        for ConfigValue { name, value } in new.configs {
            changes.insert(name, Some(value.ok_or(Fault::new(Code::INVALID_CONFIG, "a config cannot be null"))?));
        }
        let settings = Some(TopicSettings { partitions, replicas, ..configs::settings(&shape, changes, true)? });
        let created = self.perform(v1::CreateTopicRequest { name: new.name, settings, dry_run }).await;
        Ok(created.map_err(Fault::managing)?.topic.unwrap_or_default())
    }

    async fn delete(&self, DoomedTopic { name, id }: &DoomedTopic) -> Outcome<()> {
        let delete =
            |name| async { self.perform(v1::DeleteTopicRequest { name }).await.map(drop).map_err(Fault::managing) };
        match (name, *id == Uuid::default()) {
            (Some(name), true) => delete(name.clone()).await,
            (None, false) => {
                // By now its name may be another's.
                self.broker.catalog_confirmed().await.map_err(Fault::managing)?;
                delete(self.topic_name(*id).await?).await.map_err(by_id)
            }
            _ => Err(invalid("give either a topic's name or its id")),
        }
    }

    /// Kafka's tools ask for no consent to keys moving, and its limit on bytes grows with the partitions.
    async fn grow(&self, wanted: &GrowingTopic, dry_run: bool) -> Outcome<()> {
        let (topic, partitions) = (self.current(&wanted.name).await?, wanted.partitions.try_into().unwrap_or(0));
        if partitions == topic.partitions {
            return Err(Fault::new(
                Code::INVALID_PARTITIONS,
                format_args!("the topic has {partitions} partitions already"),
            ));
        }
        check_unplaced(wanted.placements.is_some())?;
        let retention_bytes = Some(configs::for_topic(configs::for_partition(&topic), partitions));
        let settings = Some(TopicSettings { partitions: Some(partitions), retention_bytes, ..Default::default() });
        self.alter(AlterTopicRequest { name: topic.name, settings, move_keys: true, dry_run }).await
    }

    /// With `resets`, what is not named goes back to its default.
    async fn configure_all(&self, request: EditConfigsRequest, resets: bool) -> AlterConfigsResponse {
        let configure = |(EditedResource { kind, name, edits }, is_unique): (_, Outcome<()>)| async move {
            let configured = async {
                is_unique?;
                if kind != RESOURCE_TOPIC {
                    return Err(invalid("only topics have configs that can be changed this way"));
                }
                let topic = self.current(&name).await?;
                let settings = Some(configs::settings(&topic, configs::changes(&topic, edits, resets)?, false)?);
                self.alter(AlterTopicRequest {
                    name: topic.name,
                    settings,
                    move_keys: false,
                    dry_run: request.validate_only,
                })
                .await
            };
            let Fault { code, message } = Fault::of(configured.await);
            ResourceOutcome { error: code, message, kind, name }
        };
        let resources = once(request.resources, |it| (it.kind, it.name.clone()));
        AlterConfigsResponse { throttle_ms: 0, resources: each(resources, configure).await }
    }

    async fn alter(&self, request: AlterTopicRequest) -> Outcome<()> {
        self.perform(request).await.map(drop).map_err(Fault::managing)
    }

    /// With every change that any broker has acknowledged.
    async fn current(&self, name: &str) -> Outcome<Topic> {
        self.broker.catalog_confirmed().await.map_err(Fault::managing)?;
        let described = self.perform(DescribeTopicRequest { name: name.to_owned(), routes_only: true }).await;
        Ok(described.map_err(Fault::managing)?.topic.unwrap_or_default())
    }
}

/// Each once, with an error if it was named more often.
fn once<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, Outcome<()>)> {
    let mut counts = BTreeMap::<K, usize>::new();
    items.iter().for_each(|item| *counts.entry(key(item)).or_default() += 1);
    let judge = |item| match counts[&key(&item)] {
        1 => (item, Ok(())),
        _ => (item, Err(invalid("the request names it twice"))),
    };
    distinct(items, &key).into_iter().map(judge).collect()
}

fn check_unplaced(is_placed: bool) -> Outcome<()> {
    match is_placed {
        true => {
            Err(Fault::new(Code::INVALID_REPLICA_ASSIGNMENT, "Cauce places replicas itself: give only their number"))
        }
        false => Ok(()),
    }
}

fn invalid(why: impl Display) -> Fault {
    Fault::new(Code::INVALID_REQUEST, why)
}
