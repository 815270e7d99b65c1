//! Adds to the handlers' own descriptions what they all share.

use utoipa::{
    PartialSchema,
    openapi::{
        Content, InfoBuilder, OpenApi, Ref, Required, ResponseBuilder,
        path::{Operation, ParameterBuilder, ParameterIn},
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};

use super::{
    gate::is_open,
    problem::{CONTENT_TYPE, Problem},
};

pub fn complete(mut document: OpenApi) -> OpenApi {
    let about = "A token allows what both its scope and its user's permissions allow. Durations are in milliseconds.";
    document.info = InfoBuilder::new().title("Cauce management API").version("1").description(Some(about)).build();
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.schemas.insert("Problem".to_owned(), Problem::schema());
    for (path, item) in document.paths.paths.iter_mut().filter(|(path, _)| !is_open(path)) {
        item.get.iter_mut().for_each(|read| describe(path, read, false));
        let changes = [&mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        changes.into_iter().flatten().for_each(|change| describe(path, change, true));
    }
    document
}

fn describe(path: &str, operation: &mut Operation, is_change: bool) {
    let text = |name: &str, place, description: &str| {
        let required = if place == ParameterIn::Path { Required::True } else { Required::False };
        let parameter = ParameterBuilder::new().name(name).parameter_in(place).required(required);
        parameter.description(Some(description)).schema(Some(String::schema())).build()
    };
    let parameters = operation.parameters.get_or_insert_default();
    for name in path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')) {
        parameters.push(text(name, ParameterIn::Path, "Its id, or its name if it has one."));
    }
    if is_change || path.ends_with("/access") {
        parameters.push(text("Cauce-Reason", ParameterIn::Header, "Why, for the audit trail. Up to 2,000 bytes."));
    }
    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem = ResponseBuilder::new().description("It failed").content(CONTENT_TYPE, content).build();
    operation.responses.responses.insert("default".to_owned(), problem.into());
}
