//! The function of the conformance suite, whose README says what each step does.

use cauce_guest::{Encode, prelude::*};
use serde_json::{Value, from_value, json};

type Entries = Map<(i64, String), Value>;

#[derive(Deserialize)]
struct Conformance {
    label: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    total: i64,
}

/// JSON, or else a tombstone.
struct Output(Option<Value>);

impl Encode for Output {
    fn encode<'a>(&'a self, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        self.0.as_ref().map_or(Ok(None), |value| value.encode(buffer))
    }
}

impl Function for Conformance {
    type Input = Vec<Vec<Value>>;
    type State = State;
    type Output = Output;

    const OUTPUTS: &[&str] = &["side"];
    const STATE_VERSION: u32 = 2;
    const STATE_VERSION_MIN: u32 = 1;

    fn on_record(&self, steps: Self::Input, state: &mut State, cx: &mut Context<Self>) -> Result<()> {
        for step in steps {
            if let Some(answer) = self.take(&step, state, cx)? {
                cx.emit(Output(Some(answer)));
            }
        }
        Ok(())
    }

    fn on_timer(&self, state: &mut State, cx: &mut Context<Self>) -> Result<()> {
        let name = cx.timer().unwrap_or_default();
        cx.emit(Output(Some(json!({"timer": name}))));
        self.on_record(if name.starts_with('[') { serde_json::from_str(name)? } else { Vec::new() }, state, cx)
    }

    fn migrate(stored: Stored) -> Result<State> {
        Ok(State { total: stored.decode()? })
    }
}
export!(Conformance);

impl Conformance {
    /// Returns what to emit.
    fn take(&self, step: &[Value], state: &mut State, cx: &mut Context<Self>) -> Result<Option<Value>> {
        let argument = |number: usize| step.get(number).cloned().unwrap_or_default();
        let text = |number| from_value::<String>(argument(number));
        let integer = |number| from_value::<i64>(argument(number));
        let time = |number| integer(number).map(Timestamp::from_millis);
        let key = |number| from_value::<(i64, String)>(argument(number));
        let map = || text(1).map(Entries::named);
        match text(0)?.as_str() {
            "add" => state.total += integer(1)?,
            "total" => return Ok(Some(state.total.into())),
            "label" => return Ok(Some(self.label.as_deref().unwrap_or("none").into())),
            "context" => {
                return Ok(Some(json!({
                    "now": cx.now(), "watermark": cx.watermark(), "late": cx.is_late(), "input": cx.input(),
                    "partition": cx.partition(), "offset": cx.offset(), "attempt": cx.attempt(),
                })));
            }
            "side" => cx.emit_to("side", argument(1)),
            "send" => {
                let mut message = cx.forward(Output(None)).with_timestamp(time(2)?);
                message.key = text(1).ok().map(Into::into);
                cx.send(message);
            }
            "timer" => cx.set_named_timer(&text(1)?, time(2)?),
            "wall" => cx.set_wall_timer(&text(1)?, Duration::from_millis(integer(2)?.try_into()?)),
            "again" if cx.now() >= time(2)? => {}
            "again" => cx.set_named_timer(
                cx.timer().unwrap_or_default(),
                Timestamp::from_millis(cx.now().as_millis() + integer(1)?),
            ),
            "cancel" => cx.cancel_timer(&text(1)?),
            "expire" => cx.expire_at(time(1)?),
            "put" => map()?.insert(cx, &key(2)?, &argument(3))?,
            "remove" => map()?.remove(cx, &key(2)?),
            "get" => return Ok(Some(map()?.get(cx, &key(2)?)?.unwrap_or_default())),
            "range" => return Ok(Some(json!(map()?.range(cx, key(2)?..key(3)?).collect::<Result<Vec<_>>>()?))),
            "fill" => (0..integer(2)?).try_for_each(|n| map()?.insert(cx, &(n, String::new()), &n.into()))?,
            "count" => {
                return Ok(Some(map()?.range(cx, ..).map(|entry| entry.map(|_| 1)).sum::<Result<u64>>()?.into()));
            }
            "look-up" => return Ok(Some(cx.look_up(&text(1)?, text(2)?)?.unwrap_or_default())),
            "log" => cx.log(text(1)?),
            "retry" if i64::from(cx.attempt()) > integer(1)? => {}
            "retry" => return Err(Error::retry("told to retry")),
            "crash" => panic!("told to crash"),
            _ => return Err(Error::reject("told to reject")),
        }
        Ok(None)
    }
}
