import { call } from "../lib/api.js";
import { DAY_MS, counted, time, word } from "../lib/format.js";
import { SELDOM_MS, live } from "../lib/live.js";
import { badge, card, code, heading, notice, table } from "../lib/widgets.js";

const WARNING_DAYS = 30;

export function certificates() {
  /** @param {Api.ListCertificatesResponse} listed */
  const view = ({ certificates, silentBrokers }) => [
    silentBrokers.length > 0 &&
      notice("warn", "Some are missing", `No answer came from broker ${silentBrokers.join(" or ")}.`),
    card(
      "",
      table(
        certificates.filter((it) => it.revokedAt === undefined && !it.superseded),
        [
          ["Holder", (it) => it.holder],
          ["Kind", (it) => word(it.kind)],
          ["Expires", expiry],
          ["On, UTC", (it) => time(it.expiresAt)],
          ["Serial", (it) => code(it.serial)],
        ],
      ),
    ),
  ];
  const about = [
    "Those in use, the soonest to expire first. Brokers renew their own, and users theirs with ",
    code("cauce cert renew"),
    ".",
  ];
  return [heading("Certificates", { about }), live(() => call("ListCertificates"), view, SELDOM_MS)];
}

/** @param {Api.Certificate} certificate */
export function expiry({ expiresAt }) {
  const days = Math.floor((expiresAt - Date.now()) / DAY_MS);
  return days < 0
    ? badge("expired", "bad")
    : badge(`${counted(days, "day")} left`, days < WARNING_DAYS ? "warn" : "good");
}
