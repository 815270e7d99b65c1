//! What is wrong with the cluster, and what one more failure would cost.

use std::{collections::BTreeMap, sync::atomic::Ordering};

use cauce_proto::{
    Result,
    internal::{Report, ReportRequest},
    v1::{self, BrokerStatus, ClusterStatus, DiskState, GetClusterStatusRequest},
};

use crate::{broker::Broker, catalog::FORMAT_LEVEL, health::Survey, placement};

pub(super) const PROBLEMS_MAX: usize = 100;

impl Broker {
    pub async fn get_cluster_status(&self, _: GetClusterStatusRequest) -> Result<ClusterStatus> {
        let catalog = self.catalog();
        let survey = Survey::take(self, &catalog).await;
        let (mut brokers, mut problems) = (BTreeMap::new(), Vec::new());
        for record in &catalog.cluster.brokers {
            let (id, report) = (record.id, survey.reports.get(&record.id));
            match report.map(Report::disk) {
                None if record.incarnation != 0 => problems.push(format!("broker {id} does not answer")),
                Some(DiskState::Full | DiskState::Exhausted) => {
                    problems.push(format!("the disk of broker {id} is full"))
                }
                Some(DiskState::Low) => problems.push(format!("the disk of broker {id} is nearly full")),
                _ => {}
            }
            let broker = Some(v1::Broker { reachable: report.is_some(), ..self.describe_broker(record) });
            let report = report.cloned().unwrap_or_default();
            brokers.insert(
                id,
                BrokerStatus {
                    broker,
                    disk: report.disk,
                    disk_bytes: report.disk_bytes,
                    disk_bytes_free: report.disk_bytes_free,
                    disk_bytes_reserved: report.disk_bytes_reserved,
                    repairs: report.repairs,
                    elections: report.elections,
                    anonymous_refusals: report.anonymous_refusals,
                    version: report.version,
                    format_level_max: report.format_level_max,
                    ..BrokerStatus::default()
                },
            );
        }

        let mut status = ClusterStatus { failures_tolerated: u32::MAX, ..ClusterStatus::default() };
        let mut stalled = Vec::new();
        for report in survey.reports.values() {
            status.evidence_stalled |= report.evidence_stall.is_some();
            problems.extend(report.evidence_stall.iter().map(|why| format!("evidence cannot be drained: {why}")));
            let describe = |(&group, why)| Some(format!("the archive of {} is stalled: {why}", catalog.role(group)?));
            stalled.extend(report.archive_stalls.iter().filter_map(describe));
        }
        let (mut stopped, mut degraded) = (Vec::new(), Vec::new());
        for role in catalog.roles() {
            let mut health = survey.health(role.placement());
            health.faults.extend(survey.reports.iter().filter_map(|(id, report)| {
                let cause = report.wounds.get(&role.placement().group)?;
                Some(format!("its log on broker {id} is damaged, and no peer can mend it now: {cause}"))
            }));
            let (spare, faults) = (health.spare(), health.faults.join("; "));
            match spare {
                None => stopped.push(format!("{role} is unavailable: {faults}")),
                Some(_) if !faults.is_empty() => degraded.push(format!("{role} is degraded: {faults}")),
                Some(_) => {}
            }
            status.raft_groups += 1;
            status.moving += u32::from(role.placement().moving);
            status.failures_tolerated = status.failures_tolerated.min(spare.unwrap_or(0) as u32);
            for (&id, broker) in &mut brokers {
                let is_sound = health.sound.contains(&id);
                broker.replicas += u32::from(placement::all(role.placement()).any(|replica| replica.broker == id));
                broker.leaders += u32::from(health.leader == Some(id));
                broker.raft_groups_stopped_by_failure += u32::from(is_sound && spare == Some(0));
                broker.last_copies += u32::from(is_sound && health.sound.len() == 1);
            }
        }
        Ok(ClusterStatus {
            brokers: brokers.into_values().collect(),
            unavailable: stopped.len() as u32,
            degraded: degraded.len() as u32,
            format_level: catalog.cluster.format_level,
            archives_stalled: stalled.len() as u32,
            problems: problems.into_iter().chain(stopped).chain(stalled).chain(degraded).take(PROBLEMS_MAX).collect(),
            ..status
        })
    }

    pub async fn report_here(&self, _: ReportRequest) -> Result<Report> {
        let (repairs, anonymous_refusals) = (self.repairs.load(Ordering::Relaxed), self.refusals.anonymous());
        let archive_stalls = self.archive.stalls.lock().clone();
        let wounds = self.wounds.lock().iter().map(|(&group, wound)| (group, wound.cause.to_string())).collect();
        let evidence_stall = self.evidence_stall();
        Ok(Report {
            repairs,
            anonymous_refusals,
            archive_stalls,
            evidence_stall,
            wounds,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            format_level_max: FORMAT_LEVEL,
            ..self.node.visit(|node| node.report()).await?
        })
    }
}
