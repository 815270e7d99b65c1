//! The cluster's traffic, for people and for Prometheus.

use cauce_proto::{
    Result,
    internal::Actor,
    v1::{Activity, GetActivityRequest, GetClusterStatusRequest, ListCertificatesRequest, get_activity_request::Of},
};

use crate::{
    broker::Broker,
    catalog::METADATA_GROUP,
    metrics::Exposition,
    pools::blocking,
    security::{ANY, Need, Rights},
};

/// Asks for all metrics, in Prometheus's text format.
pub struct Scrape;

impl Broker {
    pub async fn get_activity(
        &self,
        actor: &Actor,
        GetActivityRequest { history_ms, of }: GetActivityRequest,
    ) -> Result<Activity> {
        let census = self.census().await;
        let (catalog, rights) = (&census.catalog, Rights::of(&census.catalog, actor, self.platform.clock.now())?);
        let (sees_topic, sees_group) = (
            |name: &str| rights.check(&Need::Topic(ANY, name.to_owned())),
            |name: &str| rights.check(&Need::Group(ANY, name.to_owned())),
        );
        let (mut topics, groups) = match &of {
            Some(Of::Topic(name)) => (vec![sees_topic(name).and_then(|()| catalog.topic(name))?], Vec::new()),
            Some(Of::Group(name)) => (Vec::new(), vec![sees_group(name).and_then(|()| catalog.group(name))?]),
            None => (
                catalog.topics.values().filter(|topic| sees_topic(&topic.name).is_ok()).collect(),
                catalog.all_groups().filter(|group| sees_group(group.name()).is_ok()).collect(),
            ),
        };
        topics.sort_by_key(|topic| &topic.name);
        let traced = match of {
            Some(Of::Group(_)) => vec![groups[0].id()],
            _ => topics.iter().map(|topic| topic.id).collect(),
        };
        let since = census.time.saturating_sub_unsigned(history_ms);
        Ok(Activity {
            time: census.time,
            topics: topics.iter().map(|topic| census.topics[&topic.id].clone()).collect(),
            groups: groups.iter().map(|group| census.groups[&group.id()].clone()).collect(),
            history: if history_ms == 0 { Vec::new() } else { self.monitor.history.lock().points(&traced, since) },
        })
    }

    /// It answers without a majority too, since that is when the brokers' metrics matter most.
    pub async fn scrape(&self, _: Scrape) -> Result<String> {
        let (catalog, unreplaced) = (self.catalog(), ListCertificatesRequest { expiring_ms: Some(i64::MAX) });
        let (status, census, listed) = tokio::join!(
            self.get_cluster_status(GetClusterStatusRequest {}),
            self.census(),
            self.certificates(&catalog, unreplaced)
        );
        let (status, own) = (status?, self.instruments.registry());
        // What a broker has that is cut off from the others would contradict them.
        let census = self.leader_of(METADATA_GROUP).map(|_| census);
        blocking(move || {
            Exposition::default()
                .of_cluster(&status)
                .of_census(census.as_deref())
                .of_certificates(&listed.certificates)
                .after(&own)
        })
        .await
    }
}
