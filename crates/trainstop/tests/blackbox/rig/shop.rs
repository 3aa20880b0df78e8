//! A shop's order system, for the checks that count money or read a system of record.

use super::{Flavour, Gate, Mock, Value, json, policy};

/// Starts a gate with [`shop_policy`]. The mock offers `get_order`, `refund`, `pay`, `ship` and `annotate`.
pub fn shop(rest: &str) -> (Mock, Gate) {
    let mock = Mock::new(Flavour::ModernHttp);
    let properties = json!({ "order_id": { "type": "string" }, "amount": {}, "currency": { "type": "string" } });
    for name in ["get_order", "refund", "pay", "ship", "annotate"] {
        mock.offer(json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } }));
    }
    let gate = Gate::start(&shop_policy(&mock, rest));
    (mock, gate)
}

/// `rest` is the tools, indented, and then any other sections. No read of the gate's is late on a busy machine.
pub fn shop_policy(mock: &Mock, rest: &str) -> String {
    policy(&[("shop", mock)], rest) + "limits: { read_timeout_seconds: 60 }\n"
}

pub fn order(id: &str) -> Value {
    json!({ "order_id": id })
}

pub fn refund(order_id: &str, amount: impl Into<Value>) -> Value {
    json!({ "order_id": order_id, "amount": amount.into() })
}
