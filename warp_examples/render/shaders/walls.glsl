// Walls are glass, so that they never hide the particles.
#ifdef VERTEX
layout(location = 0) in vec3 vertex;
uniform mat4 view;
out vec3 at;

void main() {
    at = (view * vec4(vertex, 1.0)).xyz;
    gl_Position = project(at);
}
#else
in vec3 at;
uniform float outline;
out vec4 result;

void main() {
    vec3 normal = cross(dFdx(at), dFdy(at));
    float grazing = 1.0 - abs(dot(normal, normalize(at))) / max(length(normal), 1e-30);
    result = vec4(0.72, 0.82, 0.95, outline > 0.0 ? 0.55 : 0.04 + 0.16 * grazing * grazing);
}
#endif
