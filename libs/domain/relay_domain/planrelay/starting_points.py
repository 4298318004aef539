"""The built-in choices of Start from. Each asks what the two sides of such a change get wrong."""

from relay_proto.planrelay.plans import StartingPoint

STARTING_POINTS = [
    StartingPoint(
        id="new-api",
        name="A new API and its client",
        title="Add an API and its client",
        objective="Agree on a new API that one repository provides and the other calls, exactly "
        "enough that each side can be built and tested alone.",
        questions_to_settle="What are the routes, and the fields of each request and response?\n"
        "Which errors can it return, and what does the client do about each?\n"
        "How does the client authenticate, and who may call what?\n"
        "How are long lists paged, and which calls are safe to repeat?\n"
        "Which side ships first?",
    ),
    StartingPoint(
        id="breaking-change",
        name="A breaking API change",
        title="Change an API without breaking its client",
        objective="Agree on how an API that is in use changes, and on a rollout in which the "
        "deployed client never meets a response that it cannot handle.",
        questions_to_settle="What exactly changes, and which calls in the client rely on it?\n"
        "How do the old and the new form work side by side?\n"
        "What happens to stored data, and to clients that never update?\n"
        "In which order do the two sides ship, and how is each step rolled back?\n"
        "What shows that the old form can be removed?",
    ),
    StartingPoint(
        id="event-schema",
        name="A shared event schema",
        title="Define a shared event",
        objective="Agree on an event that one repository publishes and the other consumes: its "
        "schema, its delivery, and how it may change later.",
        questions_to_settle="What are the event's name and fields, and which are optional?\n"
        "When exactly is it published?\n"
        "How does the consumer handle one that comes twice, late or out of order?\n"
        "What happens to one that the consumer cannot process?\n"
        "How is the schema versioned?",
    ),
    StartingPoint(
        id="sign-in",
        name="A sign-in flow",
        title="Build sign-in",
        objective="Agree on how a user signs in, stays signed in and signs out, across the server "
        "in one repository and the client in the other.",
        questions_to_settle="What are the requests and redirects, in order?\n"
        "Where is the session kept, and how is it guarded against theft and forged requests?\n"
        "When does it expire, and how is it renewed and revoked?\n"
        "What does the user see for each failure, and how are attempts limited?\n"
        "What happens to users who are signed in already?",
    ),
]
