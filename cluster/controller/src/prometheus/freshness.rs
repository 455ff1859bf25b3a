//! Rewrites a query so that it drops old samples itself.
//!
//! An answer carries the time of the query, not of its samples, and many servers ignore `lookback_delta`.

use std::time::Duration;

use promql_parser::label::{MatchOp, Matcher};
use promql_parser::parser::token::{T_LAND, T_LUNLESS, TokenId, TokenType};
use promql_parser::parser::value::ValueType;
use promql_parser::parser::{
    BinModifier, BinaryExpr, Call, Expr, Function, FunctionArgs, LabelModifier, MatrixSelector, ParenExpr,
    VectorMatchCardinality, VectorSelector,
};

use super::syntax::{children, parse};

/// Each subquery checks every selector below it again, so nesting multiplies the text.
const MAX_ADDED_BYTES: usize = 32 << 10;
/// These read their selector's own labels or times, so it must stay a selector.
const TAKE_A_SELECTOR: [&str; 3] = ["absent", "info", "timestamp"];

pub(super) fn without_stale(query: &str, max_age: Duration) -> Result<String, String> {
    let mut query = parse(query)?;
    if query.value_type() != ValueType::Vector {
        return Err("it must give an instant vector".into());
    }
    Rewriter { max_age, added_bytes: 0 }.rewrite(&mut query)?;
    Ok(query.to_string())
}

struct Rewriter {
    max_age: Duration,
    added_bytes: usize,
}

impl Rewriter {
    /// Returns the selectors that read the present.
    fn rewrite(&mut self, expr: &mut Expr) -> Result<Vec<VectorSelector>, String> {
        match expr {
            Expr::VectorSelector(selector) => {
                let present = of_the_present(selector);
                if let Some(selector) = &present {
                    self.add(expr, T_LAND, None, last_over_time(selector, self.max_age))?;
                }
                Ok(Vec::from_iter(present))
            }
            Expr::MatrixSelector(matrix) => Ok(Vec::from_iter(of_the_present(&matrix.vs))),
            Expr::Subquery(subquery) => {
                let selectors = self.rewrite(&mut subquery.expr)?;
                Ok(if subquery.offset.is_none() && subquery.at.is_none() { selectors } else { Vec::new() })
            }
            Expr::Call(call) => {
                let (mut selectors, mut range) = (Vec::new(), None);
                for argument in &mut call.args.args {
                    let found = match &mut **argument {
                        Expr::VectorSelector(selector) if TAKE_A_SELECTOR.contains(&call.func.name) => {
                            Vec::from_iter(of_the_present(selector))
                        }
                        argument => self.rewrite(argument)?,
                    };
                    if !found.is_empty() && call.func.name != "absent_over_time" {
                        range = range.or_else(|| Some((range_of(argument)?, found.clone())));
                    }
                    selectors.extend(found);
                }
                if let Some((range, found)) = range {
                    self.drop_stale(expr, range, &found)?;
                }
                Ok(selectors)
            }
            _ => {
                let found = children(expr).into_iter().map(|child| self.rewrite(child));
                Ok(found.collect::<Result<Vec<_>, _>>()?.concat())
            }
        }
    }

    /// From a function of a range, drops what has samples that the range can see, and no fresh one.
    fn drop_stale(&mut self, call: &mut Expr, range: Range, selectors: &[VectorSelector]) -> Result<(), String> {
        let seen = |selector: &VectorSelector| last_over_time(selector, range.length.saturating_add(self.max_age));
        let mut clauses = Vec::new();
        for selector in selectors {
            let fresh = last_over_time(selector, self.max_age);
            // By pod, so that the range keeps the history of a series that has ended, as at a restart.
            clauses.push((T_LUNLESS, on_pod(), binary(seen(selector), T_LUNLESS, on_pod(), fresh.clone())));
            // A series that gets its `pod` label later is judged alone.
            let mut unlabelled = selector.clone();
            unlabelled.matchers = unlabelled.matchers.append(Matcher::new(MatchOp::Equal, "pod", ""));
            clauses.push((T_LUNLESS, None, binary(seen(&unlabelled), T_LUNLESS, None, fresh)));
        }
        clauses.extend(range.relabelled.map(|now| (T_LAND, on_pod(), Expr::Paren(ParenExpr { expr: now }))));
        clauses.into_iter().try_for_each(|(op, modifier, clause)| self.add(call, op, modifier, clause))
    }

    fn add(&mut self, expr: &mut Expr, op: TokenId, modifier: Option<BinModifier>, clause: Expr) -> Result<(), String> {
        // The rest is for the operator, and keeps the clauses few enough to nest.
        self.added_bytes += clause.to_string().len() + 100;
        if self.added_bytes > MAX_ADDED_BYTES {
            return Err("it has too many selectors to check their age; move a part into a recording rule".into());
        }
        *expr = binary(std::mem::replace(expr, Expr::from(0.0)), op, modifier, clause);
        Ok(())
    }
}

/// One with `offset` or `@` asks for old samples, and is left alone.
fn of_the_present(selector: &VectorSelector) -> Option<VectorSelector> {
    (selector.offset.is_none() && selector.at.is_none()).then(|| selector.clone())
}

struct Range {
    length: Duration,
    /// A subquery's expression, if its `pod` label may not be that of its selectors. It must then have a value now.
    relabelled: Option<Box<Expr>>,
}

fn range_of(expr: &mut Expr) -> Option<Range> {
    match expr {
        Expr::MatrixSelector(matrix) => Some(Range { length: matrix.range, relabelled: None }),
        Expr::Subquery(it) => {
            Some(Range { length: it.range, relabelled: relabels(&mut it.expr).then(|| it.expr.clone()) })
        }
        Expr::Paren(paren) => range_of(&mut paren.expr),
        _ => None,
    }
}

fn relabels(expr: &mut Expr) -> bool {
    use VectorMatchCardinality::{ManyToOne, OneToMany};
    let is_join = |modifier: &BinModifier| matches!(modifier.card, ManyToOne(_) | OneToMany(_));
    match expr {
        Expr::Call(call) if matches!(call.func.name, "label_replace" | "label_join") => true,
        Expr::Binary(binary) if binary.modifier.as_ref().is_some_and(is_join) => true,
        _ => children(expr).into_iter().any(relabels),
    }
}

/// Unlike `timestamp`, it keeps the metric's name, so two metrics of one selector stay apart.
fn last_over_time(selector: &VectorSelector, range: Duration) -> Expr {
    let func = Function::new("last_over_time", vec![ValueType::Matrix], 0, ValueType::Vector, false);
    let samples = Expr::MatrixSelector(MatrixSelector { vs: selector.clone(), range });
    Expr::Call(Call { func, args: FunctionArgs::new_args(samples) })
}

fn on_pod() -> Option<BinModifier> {
    Some(BinModifier::default().with_matching(Some(LabelModifier::include(vec!["pod"]))))
}

fn binary(lhs: Expr, op: TokenId, modifier: Option<BinModifier>, rhs: Expr) -> Expr {
    let binary = BinaryExpr { op: TokenType::new(op), lhs: Box::new(lhs), rhs: Box::new(rhs), modifier };
    Expr::Paren(ParenExpr { expr: Box::new(Expr::Binary(binary)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(query: &str) -> Result<String, String> {
        without_stale(query, Duration::from_secs(60))
    }

    #[test]
    fn every_selector_of_the_present_is_held_to_the_age() {
        assert_eq!(asked("sum by (pod) (q) # queue\n").unwrap(), "sum by (pod) ((q and last_over_time(q[1m])))");
        let rate = "((rate(q[5m]) unless on (pod) (last_over_time(q[6m]) unless on (pod) last_over_time(q[1m]))) \
            unless (last_over_time(q{pod=\"\"}[6m]) unless last_over_time(q[1m])))";
        assert_eq!(asked("rate(q[5m])").unwrap(), rate);
        for query in ["q offset 1d", "rate(q[5m] offset 1d)", "timestamp(q)", "absent(q)"] {
            assert_eq!(asked(query).unwrap(), query);
        }
    }

    #[test]
    fn what_is_no_instant_vector_or_would_grow_too_much_is_refused() {
        for query in ["sum(", "", "1", "q[5m]", "q{a=~\"b}"] {
            assert!(asked(query).is_err(), "{query}");
        }
        let wide = (0..9).fold("q".to_owned(), |half, _| format!("({half}+{half})"));
        for inner in [wide.as_str(), "label_join(q, 'pod', '', 'a')"] {
            let nested = (0..20).fold(inner.to_owned(), |inner, _| format!("rate({inner}[1m:1s])"));
            assert!(asked(&nested).unwrap_err().contains("too many selectors"));
        }
        assert!(asked(&["rate(requests_total{namespace='shop',code='500'}[5m])"; 40].join("+")).is_ok());
    }
}
