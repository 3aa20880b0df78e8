//! These handlers serve an upstream's authorization server, and the browser of a user who comes back from it. They need
//! no session, because a host's users have no account at the gate.

use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use secrecy::ExposeSecret;
use trainstop_core::ProblemKind;
use trainstop_engine::{CallbackQuery, SignInReturn};

use super::layout::signed_out_page;
use super::text::untrusted;
use crate::door::Door;
use crate::door::response::{self, ApiResult};

pub async fn callback(State(door): State<Door>, RawQuery(query): RawQuery) -> Response {
    match door.gate.user_sign_ins().receive(&CallbackQuery::parse(&query.unwrap_or_default())).await {
        Ok(SignInReturn::Redirect(url)) => Redirect::to(url.as_str()).into_response(),
        Ok(SignInReturn::Code { upstream, code }) => {
            let main = html! {
                h1 { "One more step" }
                p { "To finish signing in to " (untrusted(&upstream)) ", enter this code in the application that gave you the link." }
                label for="code" { "Your code" }
                input #code readonly value=(code.expose_secret());
                p.dim { "Never send the code to a person. If someone else gave you the link, close this page: they would get the use of your account." }
            };
            signed_out_page("One more step", main)
        }
        Err(problem) => {
            let main = html! { h1 { "You are not signed in" } p { (untrusted(&problem.detail)) } };
            (response::status_of(problem.kind), signed_out_page("Not signed in", main)).into_response()
        }
    }
}

pub async fn client_document(State(door): State<Door>) -> ApiResult {
    let none = || ProblemKind::NotFound.because("Only a gate with an https `public_url` has a client document.");
    Ok(response::json(StatusCode::OK, &door.gate.user_sign_ins().client_document().ok_or_else(none)?))
}
