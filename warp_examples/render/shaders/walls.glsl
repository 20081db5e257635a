// Walls are glass, so that they never hide the particles. Wear tints them.
#ifdef VERTEX
layout(location = 0) in vec3 vertex;
layout(location = 1) in float depth_worn;
uniform mat4 view;
uniform float wear_scale;  // one over the depth at the top of the legend
out vec3 at;
flat out float worn;

void main() {
    at = (view * vec4(vertex, 1.0)).xyz;
    worn = sqrt(clamp(depth_worn * wear_scale, 0.0, 1.0));
    gl_Position = project(at);
}
#else
in vec3 at;
flat in float worn;
uniform float outline;
uniform float opacity;
uniform vec3 light_wear;
uniform vec3 deep_wear;
uniform float wear_opacity;
out vec4 result;

void main() {
    vec3 normal = cross(dFdx(at), dFdy(at));
    float grazing = 1.0 - abs(dot(normal, normalize(at))) / max(length(normal), 1e-30);
    result = vec4(0.72, 0.82, 0.95, outline > 0.0 ? 0.55 : opacity + 0.16 * grazing * grazing);
    if (outline == 0.0 && worn > 0.0) {  // the tint lies over the glass
        float tint = wear_opacity * worn, glass = result.a * (1.0 - tint);
        result = vec4((mix(light_wear, deep_wear, worn) * tint + result.rgb * glass) / (tint + glass), tint + glass);
    }
}
#endif
