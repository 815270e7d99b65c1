//! `[topics.NAME]`

use anyhow::{Context, Result};
use cauce_client::{
    NewTopic, TopicChange,
    v1::{Topic, TopicSettings},
};

use super::{
    Planner,
    manifest::{Entry, at},
    step::{Action, Changes, Step, now_paused, text},
};
use crate::{
    commands::topic::{Settings, keeps_less},
    output::{size, span},
};

impl Planner<'_> {
    pub(super) async fn plan_topic(&mut self, entry: &Entry) -> Result<()> {
        let (client, wanted) = (self.client, TopicSettings::from(entry.options::<Settings>(&[])?));
        let present = self.topics.iter().find(|topic| topic.name == entry.name);
        let (changes, what, line) = (changes(present, wanted), ("topic", &*entry.name), Some(entry.line));
        let Some(present) = present else {
            let new = NewTopic::new(&entry.name).settings(wanted);
            client.create_topic(new.clone().dry_run(true)).await.with_context(at(entry.line))?;
            self.steps.push(Step::new(Action::Create, what, line, changes, async move {
                Ok(client.create_topic(new).await?.warnings)
            }));
            return Ok(());
        };
        if !changes.is_empty() {
            let change = TopicChange::new(&entry.name).settings(wanted).move_keys(self.args.move_keys);
            let after = client
                .alter_topic(change.clone().dry_run(true))
                .await
                .with_context(at(entry.line))?
                .topic
                .unwrap_or_default();
            let step = Step::new(Action::Change, what, line, changes, async move {
                Ok(client.alter_topic(change).await?.warnings)
            });
            self.steps.push(step.deleting(keeps_less(present, &after).then(|| text("older records"))));
        }
        Ok(())
    }

    pub(super) fn prune_topics(&mut self) {
        let (client, mut steps) = (self.client, Vec::new());
        for Topic { name, .. } in
            self.topics.iter().filter(|it| !it.name.starts_with("__") && !self.topics_wanted.contains(&it.name))
        {
            let topic = name.clone();
            steps.push(Step::deletion(("topic", name), async move {
                Ok(now_paused(client.delete_topic(&topic).await?.paused_functions))
            }));
        }
        self.prunings.splice(..0, steps);
    }
}

fn changes(present: Option<&Topic>, wanted: TopicSettings) -> Changes {
    let mut changes = Changes::default();
    macro_rules! compare {
        ($($key:literal $field:ident $show:expr;)*) => {
            $(changes.want($key, present.map(|topic| topic.$field), wanted.$field, $show);)*
        };
    }
    compare! {
        "partitions" partitions text;
        "replicas" replicas text;
        "retention" retention_ms span;
        "retention-bytes" retention_bytes size;
        "segment-bytes" segment_bytes |bytes| size(bytes as i64);
        "compact" compact text;
        "compaction-lag" compaction_lag_ms span;
        "tombstone-retention" tombstone_retention_ms span;
        "max-future" future_ms_max span;
        "drop-when-full" drop_when_full text;
        "id-window" id_window_ms span;
        "refuse-misplaced" refuse_misplaced text;
        "archive" archive text;
        "archive-retention" archive_retention_ms span;
        "archive-interval" archive_interval_ms span;
    }
    changes
}
